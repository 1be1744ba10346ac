package netutil

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

func TestInterruptedDumpsAreMergedWithTheNewestValues(t *testing.T) {
	dumps := [][]Link{{{Index: 1, MTU: 1}, {Index: 2}}, {{Index: 3}, {Index: 1, MTU: 2}}}
	attempts := 0
	links, err := retryDump(func(l Link) int { return l.Index }, func(found func(Link)) error {
		for _, link := range dumps[min(attempts, 1)] {
			found(link)
		}
		attempts++
		return nl.ErrDumpInterrupted
	})
	if err != nil || attempts != maxDumpAttempts || len(links) != 3 || links[0].MTU != 2 {
		t.Fatalf("%d attempts gave %+v, %v", attempts, links, err)
	}
}

func TestAnErrorReplyKeepsItsErrnoAndTheKernelsMessage(t *testing.T) {
	errno := -int32(unix.EEXIST)
	err := replyError(syscall.NetlinkMessage{
		Header: syscall.NlMsghdr{Type: unix.NLMSG_ERROR, Flags: unix.NLM_F_CAPPED},
		Data: slices.Concat(binary.NativeEndian.AppendUint32(nil, uint32(errno)), make([]byte, unix.SizeofNlMsghdr),
			stringAttr(unix.NLMSGERR_ATTR_MSG, "name taken").Serialize()),
	})
	if !errors.Is(err, fs.ErrExist) || !strings.HasSuffix(err.Error(), "(name taken)") {
		t.Fatal(err)
	}
}

func TestAConntrackTupleMatchesOnEitherAddress(t *testing.T) {
	tuple := nested(nl.CTA_TUPLE_IP|unix.NLA_F_NESTED,
		nl.NewRtAttr(nl.CTA_IP_V4_SRC, []byte{10, 0, 0, 1}), nl.NewRtAttr(nl.CTA_IP_V4_DST, []byte{10, 0, 0, 2})).Serialize()
	for stale, want := range map[string]bool{"10.0.0.1": true, "10.0.0.2": true, "10.0.0.3": false} {
		if tupleMatches(tuple, func(addr netip.Addr) bool { return addr.String() == stale }) != want {
			t.Errorf("%s: want %t", stale, want)
		}
	}
}

func TestANeighbourIsReadAsItWasWritten(t *testing.T) {
	for _, want := range []Neighbour{
		{Addr: netip.MustParseAddr("fd00::1"), Link: 7, MAC: [6]byte{2, 0, 0, 0, 0, 1}},
		{Addr: netip.MustParseAddr("192.0.2.1"), Link: 8, Forwarding: true},
	} {
		if got, permanent := parseNeighbour(serialize(want.parts())); got != want || !permanent {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
