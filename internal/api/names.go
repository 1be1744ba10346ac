// Package api is what the agent shares with the tools that query it: its report, its socket, and its names in Kubernetes.
// The plugin's binary links this package, so it imports next to nothing.
package api

// Domain is our API group, and the prefix of our annotations.
const Domain = "weave-cni.internal"

// Where the agents are.
const (
	Namespace     = "kube-system"
	AppName       = "weave-net" // of the DaemonSet and most other objects
	AgentSelector = "name=" + AppName
	Container     = "weave"
	ToolPath      = "/home/weave/weave"
	AgentPath     = "/home/weave/weave-kube"
)

// The annotations on a Node. Agents of all releases read each other's.
const (
	GatewaysAnnotation   = Domain + "/gateways"
	MTUAnnotation        = Domain + "/mtu"
	ProbeAnnotation      = Domain + "/probe-port"
	BlocksAnnotation     = Domain + "/blocks"
	UnansweredAnnotation = Domain + "/unanswered"
	PortAnnotation       = Domain + "/port"
	EncryptionAnnotation = Domain + "/encryption"
	DirectAnnotation     = Domain + "/direct-mac"
	DetoursAnnotation    = Domain + "/detours"
	AddressesAnnotation  = Domain + "/addresses"
	PodsAnnotation       = Domain + "/pods"
	RangesAnnotation     = Domain + "/range-changes"
	MoveAnnotation       = Domain + "/migration"
)

// ReasonFixedIgnored is the reason of the Event on a Pod that has started without the fixed addresses that it asks for.
const ReasonFixedIgnored = "FixedAddressIgnored"

// ReasonPolicyTooLarge is the reason of the Event on a NetworkPolicy that a node has refused.
const ReasonPolicyTooLarge = "PolicyTooLarge"

// RelayLabel lets a Node carry the traffic of nodes that cannot reach each other, if its value is true.
const RelayLabel = Domain + "/relay"

// The values of WEAVE_ENCRYPTION.
const (
	EncryptionRequired = "required"
	EncryptionOptional = "optional"
	EncryptionOff      = "off"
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
	ReasonNoPassword     = "PasswordMissing"
	ReasonNoEncryption   = "EncryptionFailed"
)

// Reasons returns them all.
func Reasons() []string {
	return []string{
		ReasonUp, ReasonRangeMismatch, ReasonRangeOverlap, ReasonDuplicateIP, ReasonNoAddressBlock, ReasonRangeExhausted, ReasonBlockLost,
		ReasonTunnelFailed, ReasonPolicyFailed, ReasonPolicyBypassed, ReasonInstallFailed, ReasonCutOff, ReasonAddFailing, ReasonNoPassword,
		ReasonNoEncryption,
	}
}
