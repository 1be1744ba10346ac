package nft

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// requests returns the kinds of message, in order, that turn one table into another.
func requests(t *testing.T, have, want Table) (kinds []int) {
	conn, err := nftables.New(nftables.WithTestDial(func(batch []netlink.Message) ([]netlink.Message, error) {
		for _, m := range batch {
			if m.Header.Type>>8 == unix.NFNL_SUBSYS_NFTABLES {
				kinds = append(kinds, int(m.Header.Type&0xff))
			}
		}
		return batch, nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	b := &batch{Conn: conn, table: &nftables.Table{Name: "test", Family: Inet}}
	b.edit(have, want)
	if err := conn.Flush(); err != nil || b.err != nil {
		t.Fatal(err, b.err)
	}
	return kinds
}

func tableWith(set string, ports ...uint16) Table {
	t, s := NewTable(Inet), Set{Key: []Field{DestinationPort}}
	for _, port := range ports {
		s.Elements, _ = s.Elements.With(Port(port), true)
	}
	t.Sets[set], t.Chains["c"] = s, Chain{Rules: []Rule{{In(DestinationPort, set), Accept}}}
	return t
}

func TestAnEditSendsOnlyTheDifferenceInAnOrderThatTheKernelTakes(t *testing.T) {
	for name, c := range map[string]struct {
		to   Table
		want []int
	}{
		"no change":    {tableWith("a", 1, 2), nil},
		"one element":  {tableWith("a", 2, 3), []int{unix.NFT_MSG_DELSETELEM, unix.NFT_MSG_NEWSETELEM}},
		"another set":  {tableWith("b"), []int{unix.NFT_MSG_DELRULE, unix.NFT_MSG_NEWSET, unix.NFT_MSG_NEWRULE, unix.NFT_MSG_DELSET}},
		"nothing left": {NewTable(Inet), []int{unix.NFT_MSG_DELRULE, unix.NFT_MSG_DELSET, unix.NFT_MSG_DELCHAIN}},
	} {
		if got := requests(t, tableWith("a", 1, 2), c.to); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAnAuditRunsOnlyAfterAChangeAndAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a audit
		var passed []bool
		try := func(generation uint32) {
			passed = append(passed, a.passes(generation, time.Second, []Table{{}}, func(Table) bool {
				time.Sleep(time.Minute)
				return false
			}))
		}
		try(1)
		try(1) // the same ruleset
		try(0) // an unknown one, which may have changed each time
		try(0)
		a.due = time.Now().Add(time.Second)
		try(2) // too soon
		time.Sleep(time.Second)
		try(2)
		if got := fmt.Sprint(passed); got != "[false true false false true false]" {
			t.Errorf("got %s", got)
		}
	})
}

func TestEachValueOfAKeyFillsWholeRegisters(t *testing.T) {
	if got := Key(Port(0x0102), "abcd", "macmac"); got != "\x01\x02\x00\x00abcdmacmac\x00\x00" {
		t.Errorf("got %q", got)
	}
}
