// Package move decides how far a node goes in a move from another network. It is pure.
//
// The ConfigMap orders a step, and each node publishes its state. A node acts only on those, so no command need be running.
package move

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// A Stage is what the move asks of the other controllers. It is zero on a node that is in none.
type Stage struct {
	api.Move
	// Beside means that the old network is still there. It attaches all pods, and the node claims no block.
	Beside  bool
	Sending bool // packets for other nodes' pods go by our tunnels
	Old     Host
}

// A Host is the old network on one node. It is zero until that has come up.
type Host struct {
	Gateways []netip.Prefix // the node sends from the first
	Subnet   netip.Prefix   // the part of the range that is the node's, under flannel
	MTU      int
}

// Facts are what a node knows.
type Facts struct {
	Self, State string
	Order       cluster.Order // zero if the ConfigMap is missing, which changes nothing
	Nodes       map[string]*cluster.Node
	HasDaemon   map[string]bool // the nodes that have a Pod of the old network
	Unanswering map[string]bool // the peers that answer no probe
	IsUp        bool            // the old network has come up here
	IsListening bool            // the tunnels and policy are in the kernel
	IsGone      bool            // the old network's daemon is gone from here
}

// Next returns the state to go to, or the present one and what that waits for.
// The caller proves the node before MoveSwitched, and takes the node over before MoveDone.
func Next(f Facts) (state, waiting string) {
	switch step := f.Order.Step; {
	case f.State == api.MoveDone || f.State == api.MoveUndone || step == "":
		return f.State, ""
	case step == api.StepFinish && f.IsGone:
		return f.finish()
	case f.State == api.MoveStopped && (f.IsGone || len(f.nodesWhere(hasReached(api.MoveDone))) > 0):
		return f.State, "the step finish: the old network has been removed, so there is no way back"
	case step == api.StepListen || step == api.StepRollback:
		return f.retreat()
	case f.State == api.MoveStarting:
		return f.listen()
	case f.State == api.MoveListening:
		return f.takeTurn()
	case step == api.StepFinish && f.State == api.MoveFinishing:
		return f.State, "the old network's DaemonSet to be deleted"
	case step == api.StepFinish:
		return api.MoveFinishing, ""
	}
	return api.MoveSwitched, ""
}

func (f Facts) listen() (state, waiting string) {
	if !f.IsUp {
		return f.State, "the old network to come up on this node"
	} else if !f.IsListening {
		return f.State, "the tunnels and policy to be set up"
	}
	return api.MoveListening, ""
}

// takeTurn lets one node switch at a time, in order of name.
func (f Facts) takeTurn() (state, waiting string) {
	if f.Order.Through != "" && f.Self > f.Order.Through && f.Order.Step == api.StepSwitch {
		return f.State, "its turn"
	}
	if deaf := f.nodesWhere(isBefore(api.MoveListening)); len(deaf) > 0 {
		return f.State, list(deaf) + " to listen"
	}
	if ahead := f.nodesWhere(isBefore(api.MoveSwitched)); len(ahead) > 0 && ahead[0] < f.Self {
		return f.State, ahead[0] + " to switch"
	}
	return api.MoveSwitched, ""
}

// retreat keeps the tunnels until no node sends through them.
func (f Facts) retreat() (state, waiting string) {
	switch {
	case api.MoveReached(f.State, api.MoveSwitched) && (f.IsGone || !f.IsUp):
		return f.State, "the old network to run on this node again"
	case api.MoveReached(f.State, api.MoveSwitched):
		return api.MoveListening, ""
	case f.Order.Step == api.StepListen && f.State == api.MoveStarting:
		return f.listen()
	case f.Order.Step == api.StepListen:
		return f.State, ""
	}
	if senders := f.nodesWhere(func(n *cluster.Node) bool { return hasReached(api.MoveSwitched)(n) && !n.Silent }); len(senders) > 0 {
		return f.State, list(senders) + " to switch back"
	}
	return api.MoveUndone, ""
}

// finish lets only one allocator work at a time. A node that is down gives out nothing, and must not keep all pods from starting.
func (f Facts) finish() (state, waiting string) {
	switch {
	case f.State != api.MoveStopped && f.IsUp && !f.IsListening:
		return f.State, "the tunnels and policy to be set up"
	case f.State != api.MoveStopped:
		return api.MoveStopped, ""
	}
	running := f.nodesWhere(func(n *cluster.Node) bool { return isBefore(api.MoveStopped)(n) && !n.Silent && !f.Unanswering[n.Name] })
	if len(running) > 0 && len(f.nodesWhere(hasReached(api.MoveDone))) == 0 {
		return f.State, "the old network to stop on " + list(running)
	}
	return api.MoveDone, ""
}

func hasReached(state string) func(*cluster.Node) bool {
	return func(n *cluster.Node) bool { return n.Published.Move.HasReached(state) }
}

func isBefore(state string) func(*cluster.Node) bool {
	return func(n *cluster.Node) bool { return !n.Published.Move.HasReached(state) }
}

// nodesWhere returns names in order. It passes over the nodes that take no part, such as virtual ones.
func (f Facts) nodesWhere(match func(*cluster.Node) bool) (names []string) {
	for name, n := range f.Nodes {
		if name != f.Self && (f.HasDaemon[name] || n.Published.Move.State != "") && match(n) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, cmp.Compare)
	return names
}

func list(names []string) string {
	const maxNamed = 3
	if len(names) > maxNamed { // with no count, which would have every node write to the API whenever one has moved on
		return "other nodes"
	}
	return strings.Join(names, ", ")
}

// Settings are ours, as far as they must fit the old network's.
type Settings struct {
	Ranges    []netip.Prefix // with the previous ones
	Encrypted bool
	Trusted   []netip.Prefix
}

// Misfits returns the ways in which the settings would lose or expose the old network's traffic.
func Misfits(network string, old api.OldNetwork, ours Settings) (found []string) {
	title := api.NetworkTitle(network)
	if old.Range.IsValid() && !slices.Contains(ours.Ranges, old.Range) {
		found = append(found, fmt.Sprintf("%s has the range %s; make that IPALLOC_RANGE, or WEAVE_PREVIOUS_RANGE", title, old.Range))
	}
	if old.Encrypted && !ours.Encrypted {
		found = append(found, title+" encrypts, and this agent does not require that; give it the Secret with the password")
	}
	if !old.Encrypted && ours.Encrypted && network == api.Flannel {
		found = append(found, "flannel does not encrypt; turn encryption on once the move is over")
	}
	for _, subnet := range ours.Trusted {
		covers := func(theirs netip.Prefix) bool { return theirs.Overlaps(subnet) && theirs.Bits() <= subnet.Bits() }
		if old.Encrypted && !slices.ContainsFunc(old.Trusted, covers) {
			found = append(found, fmt.Sprintf("%s encrypts within %s; take that out of WEAVE_TRUSTED_SUBNETS", title, subnet))
		}
	}
	return found
}
