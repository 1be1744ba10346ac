//go:build e2e

// Package kubeadm tests the image and the manifest on a cluster that kubeadm makes in a guest. It is slow, and for releases.
package kubeadm

import (
	"testing"

	"weave-cni/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "image", "kubeadm-drive") }
