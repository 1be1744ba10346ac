package config

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// A MulticastMode is a value of WEAVE_MULTICAST.
type MulticastMode int

// The modes.
const (
	MulticastOn  MulticastMode = iota
	MulticastOff               // no multicast or broadcast leaves the node, or enters it
	MulticastAll               // the node asks for every group, for receivers that send neither IGMP nor MLD
)

// Multicast is the settings for multicast and broadcast.
type Multicast struct {
	Mode MulticastMode
	// FloodLimit is how many copies a second one pod's flooded packets may put on the wire.
	FloodLimit int
}

func (e *environment) multicast() Multicast {
	const modeName, limitName = "WEAVE_MULTICAST", "WEAVE_MULTICAST_FLOOD_LIMIT"
	const defaultLimit, maxLimit = "50000", 100_000_000
	mode, known := map[string]MulticastMode{
		"": MulticastOn, "on": MulticastOn, "true": MulticastOn, "1": MulticastOn,
		"off": MulticastOff, "false": MulticastOff, "0": MulticastOff, "all": MulticastAll,
	}[strings.ToLower(e.get(modeName))]
	if !known {
		e.invalid(modeName, "must be on, off or all")
	}
	limit, err := strconv.Atoi(cmp.Or(e.get(limitName), defaultLimit))
	if err != nil || limit < 1 || limit > maxLimit {
		e.invalid(limitName, fmt.Sprintf("must be a number of copies a second, from 1 to %d, in digits alone", maxLimit))
	}
	return Multicast{mode, limit}
}
