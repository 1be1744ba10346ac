package nftrace

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheTrailEndsAtTheFirstDropOfOurPackets(t *testing.T) {
	at := func(table, chain string, handle uint64, verdict int32) event {
		return event{packet: 1, family: "inet", table: table, chain: chain, handle: handle, verdict: verdict}
	}
	marked := []event{
		at("ours", "input", 1, unix.NFT_CONTINUE), at("ours", "input", 0, verdictAccept), at("ours", "input-reply", 0, verdictAccept),
	}
	for name, c := range map[string]struct {
		events []event
		want   string
	}{
		"accepted": {append(marked, at("t", "in", 0, verdictAccept)), "false false <nil>"},
		"a policy": {append(marked, at("t", "in", 0, verdictDrop)), "false false &{inet t in 0 0 in input false}"},
		"after a jump, in the second base chain": {
			append(marked, at("t", "early", 0, verdictAccept), at("t", "in", 4, unix.NFT_JUMP), at("t", "zone", 9, verdictDrop)),
			"false false &{inet t zone 9 0 in input false}",
		},
		"a reply, with an errno": {
			[]event{at("ours", "forward-reply", 2, unix.NFT_CONTINUE), at("t", "fwd", 3, 1<<16)},
			"false false &{inet t fwd 3 0 fwd forward true}",
		},
		"held":              {append(marked, at("ours", holdChain, 5, verdictDrop)), "true false <nil>"},
		"the ignored table": {append(marked, at("policy", "in", 5, verdictDrop)), "false true <nil>"},
		"another's trace":   {[]event{at("ours", "input", 0, verdictAccept), at("t", "in", 0, verdictDrop)}, "false false <nil>"},
	} {
		trail := newTrail("ours", "policy")
		final := slices.ContainsFunc(c.events, trail.follow)
		if got := fmt.Sprint(trail.Held, trail.Ignored, trail.Drop); got != c.want || final != (trail.Held || trail.Drop != nil) {
			t.Errorf("%s: got %s, want %s; final: %v", name, got, c.want, final)
		}
	}
}

func TestAMalformedEventDropsNothing(t *testing.T) {
	for _, message := range [][]byte{nil, {255}, {1, 0, 0, 0, 9, 0, 1}} {
		if e := parseEvent(message); e.verdict != noVerdict {
			t.Errorf("%v: %+v", message, e)
		}
	}
}
