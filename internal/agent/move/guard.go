package move

// A Guard keeps flannel from attaching pods on a node that has booted, until our policy is in its kernel again.
// Flannel enforces none, and its plugin waits for nothing of ours.
type Guard int

// What to do with the guard.
const (
	RemoveGuard Guard = iota
	LeaveGuard
	SetGuard  // it lets no pod start, unless it has been opened since the node booted
	OpenGuard // and set it, for the next boot
)

// NextGuard never takes the network from new pods on a node where flannel is at work, as it is when a move begins.
func NextGuard(needsPolicy, flannelIsUp, isEnforcing bool) Guard {
	switch {
	case !needsPolicy:
		return RemoveGuard
	case !flannelIsUp:
		return SetGuard
	case isEnforcing:
		return OpenGuard
	}
	return LeaveGuard
}
