// Package plugin times the plugins against the reference plugins and the last release.
package plugin

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "released") }
