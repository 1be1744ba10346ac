package admission

import "crypto/sha256"

// The sets and chains of the policy tables that ADD reads or edits. A plugin may meet the tables of an earlier agent, and an agent
// reads its predecessor's, so neither the names nor the keys may change. Those marked take the suffix 4 or 6.
const (
	// In the inet table.
	OpenNamespaces = "open-namespaces" // the NamespaceKey of each that has no policy
	CleanAddresses = "clean"           // 4 or 6: no pod holds or lists them, and they have no conntrack entries
	Itself         = "itself"          // 4 or 6: each admitted address, twice
	Ingress        = "ingress"         // 4 or 6: the verdict for each admitted address
	Egress         = "egress"          // 4 or 6: likewise

	// In the bridge table.
	Admitted     = "admitted" // the host veths' names; with 4 or 6, paired with each address
	NotIsolated  = "not-isolated"
	OtherBridges = "other-bridges"
	OwnMACs      = "own-macs"
	TakenMACs    = "taken-macs"
	OwnTargets   = "own-targets" // a chain
)

// NamespaceKey stands for a namespace in a set. It has the size of an IPv6 address, a type that nft can list and load again.
func NamespaceKey(name string) string {
	sum := sha256.Sum256([]byte(name))
	return string(sum[:16])
}
