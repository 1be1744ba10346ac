//go:build e2e

// Package kubernetes tests the image and the manifest on a whole Kubernetes, from kube-lab.
package kubernetes

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
