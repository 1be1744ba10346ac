// Package plugin tests the CNI verbs of weave-net and weave-ipam on one node.
package plugin

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
