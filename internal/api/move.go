package api

import (
	"net/netip"
	"slices"
)

// MoveName is the name of the ConfigMap that orders a move from another network, and of the agents that carry it out.
const MoveName = AppName + "-migration"

// The networks that a cluster can move from: the values of WEAVE_MIGRATE_FROM.
const (
	WeaveNet = "weave-net"
	Flannel  = "flannel"
)

// NetworkTitle returns a network's name as it is written in a sentence.
func NetworkTitle(network string) string {
	if network == WeaveNet {
		return "Weave Net"
	}
	return network
}

// The keys of the ConfigMap.
const (
	MoveVersionKey = "version" // always 1
	MoveStepKey    = "step"
	MoveThroughKey = "through" // the last node, by name, that may switch; without it all may
	MoveAttemptKey = "attempt" // any change lets a node that has failed try again
)

// The steps that the ConfigMap can order.
const (
	StepListen   = "listen"
	StepSwitch   = "switch"
	StepFinish   = "finish"
	StepRollback = "rollback"
)

// The states of a node in a move, in their order. A rollback leads back to MoveListening, and from there to MoveUndone.
const (
	MoveStarting  = "starting"
	MoveListening = "listening" // it accepts packets on our tunnels, and sends on the old network
	MoveSwitched  = "switched"  // it sends on our tunnels, and has proven them
	MoveFinishing = "finishing" // it no longer needs the old network's daemon
	MoveStopped   = "stopped"   // the old network gives out no more addresses here, and all that it gave out are published
	MoveDone      = "done"
	MoveUndone    = "undone"
)

// A Move is how far a node is with it.
type Move struct {
	From    string `json:"from"`
	State   string `json:"state"`
	Waiting string `json:"waiting,omitempty"` // what the next state waits for
	Failure string `json:"failure,omitempty"` // what will not pass by itself
	Attempt string `json:"attempt,omitempty"` // of the order that all this answers
	// Unguarded keeps flannel from coming up on a node that joins: deploy/chart/flannel-join.yaml looks for it.
	Unguarded bool `json:"unguarded,omitempty"`
}

// MoveReached reports whether a state is the other one, or comes after it.
func MoveReached(state, other string) bool {
	states := []string{MoveStarting, MoveListening, MoveSwitched, MoveFinishing, MoveStopped, MoveDone}
	return slices.Index(states, state) >= slices.Index(states, other)
}

// HasReached is [MoveReached] for its state.
func (m Move) HasReached(state string) bool { return MoveReached(m.State, state) }

// IsUnderWay reports whether the old network still attaches the node's pods, or has only just stopped.
func (m Move) IsUnderWay() bool { return m.State != "" && m.State != MoveDone }

// Describe returns the state, and what keeps the node in it.
func (m Move) Describe() string {
	switch {
	case m.Failure != "":
		return m.State + "; " + m.Failure
	case m.Waiting != "":
		return m.State + "; waiting for " + m.Waiting
	}
	return m.State
}

// An OldNetwork is what the network that a cluster is about to leave shows on one node.
type OldNetwork struct {
	Range     netip.Prefix   `json:"range"` // zero if it does not say
	MTU       int            `json:"mtu"`
	Version   string         `json:"version"`
	Encrypted bool           `json:"encrypted"`
	Trusted   []netip.Prefix `json:"trustedSubnets"`
	Peers     []string       `json:"peers"` // by name
	Obstacles []string       `json:"obstacles"`
	// OurMTU is the least that we would give pods on the node.
	OurMTU int `json:"ourMTU"`
	// NoWireGuard means that the node would encrypt with wireguard-go.
	NoWireGuard bool `json:"noWireGuard"`
}

// Where the agents of a move listen, since Weave Net has the usual ports.
const (
	MoveHTTPAddr    = "127.0.0.1:6787"
	MoveMetricsAddr = "0.0.0.0:6788"
)
