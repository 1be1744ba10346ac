// Package api is what the agent shares with the tools that query it: its report, its socket, and its names in Kubernetes.
// The plugin's binary links this package, so it imports next to nothing.
package api

// Domain is our API group, and the prefix of our annotations.
const Domain = "weave-cni.internal"

// The annotations on a Node. Agents of all releases read each other's.
const (
	GatewaysAnnotation   = Domain + "/gateways"
	MTUAnnotation        = Domain + "/mtu"
	ProbeAnnotation      = Domain + "/probe-port"
	BlocksAnnotation     = Domain + "/blocks"
	UnansweredAnnotation = Domain + "/unanswered"
)

// The reasons of a Node's NetworkUnavailable condition, and of Events.
const (
	ReasonUp             = "WeaveIsUp"
	ReasonRangeMismatch  = "RangeMismatch"
	ReasonRangeOverlap   = "RangeOverlap"
	ReasonDuplicateIP    = "DuplicateNodeIP"
	ReasonNoAddressBlock = "NoAddressBlock"
	ReasonRangeExhausted = "RangeExhausted"
	ReasonBlockLost      = "BlockLost"
	ReasonTunnelFailed   = "TunnelFailed"
	ReasonPolicyFailed   = "PolicyFailed"
	ReasonPolicyBypassed = "PolicyBypassed"
	ReasonInstallFailed  = "InstallFailed"
	ReasonCutOff         = "PeersUnreachable"
	ReasonAddFailing     = "AddFailing"
)
