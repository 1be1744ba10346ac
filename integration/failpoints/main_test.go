// Package failpoints kills and freezes the plugins at every step of a call, while other calls go on.
package failpoints

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
