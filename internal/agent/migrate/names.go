package migrate

import (
	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
)

// Links of the old networks.
const (
	WeaveNetPort  = "vethwe-bridge" // leads from the bridge to the other nodes
	FlannelBridge = "cni0"
	FlannelTunnel = "flannel.1"
)

// BridgeOf returns the bridge on which a network attaches pods.
func BridgeOf(network string) string {
	if network == api.Flannel {
		return FlannelBridge
	}
	return node.ClusterBridge
}

// SparePort returns the UDP port on which a tunnel listens while Weave Net holds the usual one.
func SparePort(kind paths.Kind) uint16 { return kind.Port(cluster.DefaultPort + 2) }
