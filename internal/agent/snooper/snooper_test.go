package snooper

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/pods"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

var (
	addr           = netip.MustParseAddr
	group4, group6 = addr("239.1.1.1"), addr("ff05::7")
)

func igmp(message ...[]byte) []byte {
	return slices.Concat([]byte{0x46, 9: 2, 23: 0}, slices.Concat(message...))
}

func mld(message ...[]byte) []byte {
	return slices.Concat([]byte{0x60, 40: 58, 47: 0}, slices.Concat(message...))
}

func record(kind, sources byte, group netip.Addr) []byte {
	return slices.Concat([]byte{kind, 0, 0, sources}, group.AsSlice(), make([]byte, int(sources)*group.BitLen()/8))
}

var reports = []struct {
	packet []byte
	want   string
}{
	{igmp([]byte{igmp1Report, 3: 0}, group4.AsSlice()), "{[239.1.1.1] []}"},
	{igmp([]byte{igmp2Report, 3: 0}, group4.AsSlice()), "{[239.1.1.1] []}"},
	{igmp([]byte{igmp2Leave, 3: 0}, group4.AsSlice()), "{[] [239.1.1.1]}"},
	{
		igmp([]byte{igmp3Report, 7: 4}, record(5, 2, group4), record(4, 0, group4.Next()), record(3, 0, addr("239.3.3.3")),
			record(6, 1, addr("232.1.1.1"))),
		"{[239.1.1.1 239.1.1.2] [239.3.3.3 232.1.1.1]}",
	},
	{igmp([]byte{igmp3Report, 7: 9}, record(4, 0, addr("10.0.0.1")), record(4, 0, group4)[:7]), "{[] []}"},
	{mld([]byte{mld1Report, 7: 0}, group6.AsSlice()), "{[ff05::7] []}"},
	{mld([]byte{mld1Done, 7: 0}, group6.AsSlice()), "{[] [ff05::7]}"},
	{mld([]byte{mld2Report, 7: 2}, record(2, 0, addr("ff02::1:ff00:5")), record(1, 1, group6)), "{[ff05::7] []}"},
	{igmpGeneralQuery(), "{[] []}"},
	{mldGeneralQuery(), "{[] []}"},
}

func TestEveryVersionOfIGMPAndMLDIsRead(t *testing.T) {
	for _, c := range reports {
		r := parseReport(c.packet)
		if got := fmt.Sprintf("{%v %v}", r.joined, r.left); got != c.want {
			t.Errorf("%x: got %s, want %s", c.packet, got, c.want)
		}
	}
}

func FuzzReport(f *testing.F) {
	for _, c := range reports {
		for size := range len(c.packet) + 1 {
			f.Add(c.packet[:size])
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if r := parseReport(slices.Clip(packet)); slices.ContainsFunc(r.joined, func(g netip.Addr) bool { return !g.IsMulticast() }) {
			t.Errorf("it has joined %v", r.joined)
		}
	})
}

// run lets time pass. Port 1 answers each query with these groups.
func run(table *table, now *time.Time, span time.Duration, answer ...netip.Addr) (queries int) {
	for end := now.Add(span); now.Before(end); *now = now.Add(50 * time.Millisecond) {
		if due, _ := table.advance(*now); slices.Contains(due, 1) {
			table.hear(1, report{joined: answer}, *now)
			queries++
		}
	}
	return queries
}

func wantMembers(t *testing.T, table *table, want string) {
	t.Helper()
	if got := fmt.Sprint(table.members(nil)); got != want {
		t.Errorf("got %.200s, want %s", got, want)
	}
}

func TestAMemberStaysForAsLongAsItAnswers(t *testing.T) {
	table, now := &table{}, time.Now()
	table.setPorts(map[int]string{1: "shop"})
	run(table, &now, time.Minute, group4, group6)
	if queries := run(table, &now, 10*time.Minute, group4, group6); queries != 10 {
		t.Errorf("at rest it sends %d queries in 10 minutes", queries)
	}
	table.hear(1, report{left: []netip.Addr{group4, group6}}, now) // it has dropped one source of the first
	run(table, &now, 2*time.Second, group4)
	wantMembers(t, table, "map[shop:[239.1.1.1]] 0")
	run(table, &now, 5*time.Minute)
	wantMembers(t, table, "map[] 0")

	table.hear(1, report{joined: []netip.Addr{group4}}, now)
	table.setPorts(map[int]string{2: "shop"})
	table.hear(1, report{joined: []netip.Addr{group6}}, now)
	wantMembers(t, table, "map[] 0")
}

func TestAPodsGroupsAreLimitedAndTheFirstStay(t *testing.T) {
	table, now := &table{}, time.Now()
	table.setPorts(map[int]string{1: "shop"})
	var many []netip.Addr
	for g := addr("239.0.1.0"); len(many) < 5000; g = g.Next() {
		many = append(many, g)
	}
	table.hear(1, report{joined: []netip.Addr{group4}}, now)
	run(table, &now, time.Minute, append(many, group4)...)
	groups, ignored := table.members(nil)
	kept := groups["shop"]
	if len(kept) != multicast.MaxGroupsPerPod || !slices.Contains(kept, group4) || ignored != multicast.MaxGroupsPerPod {
		t.Errorf("it has %d groups, and ignores %d", len(kept), ignored)
	}
}

func TestOnlyPortsThatLeadToNoOtherNodeHaveMembers(t *testing.T) {
	snapshot := &pods.Snapshot{
		BridgePorts: []netutil.Link{
			{Index: 1, Name: "vethwepl1"}, {Index: 2, Name: "tap0"}, {Index: 3, Name: "weave-flood"}, {Index: 4, Name: "vethwe-bridge"},
		},
		Leases: []ipam.Lease{
			{Holder: ipam.Holder{Pod: "shop/web", Link: ipam.Link{Index: 1}}}, {Holder: ipam.Holder{Pod: "a/b", Link: ipam.Link{Index: 9}}},
		},
	}
	if got := fmt.Sprint(portsOf(snapshot)); got != "map[1:shop 2:]" {
		t.Errorf("got %s", got)
	}
}
