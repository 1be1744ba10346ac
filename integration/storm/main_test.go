// Package storm tests the plugin under many callers that are killed and frozen at random.
package storm

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
