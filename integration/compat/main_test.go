// Package compat holds the plugins, the tool and the Go API to the last release.
package compat

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "released") }
