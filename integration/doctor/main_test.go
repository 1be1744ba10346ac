// Package doctor tests that weave doctor names each fault, and that its remedies work.
package doctor

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
