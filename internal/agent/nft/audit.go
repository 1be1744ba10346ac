package nft

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// auditPauseFactor keeps an audit to a fiftieth of a core: kube-proxy changes the ruleset all the time, and a large table is slow to list.
const auditPauseFactor = 50

// An audit is one recurring comparison of our tables with the kernel's.
type audit struct {
	generation uint32 // of the ruleset when it last ran
	due        time.Time
}

// passes runs the check, unless the ruleset has not changed or the last run is too recent.
func (a *audit) passes(generation uint32, maxPause time.Duration, tables []Table, intact func(Table) bool) bool {
	start := time.Now()
	if (generation == a.generation && generation != 0) || start.Before(a.due) {
		return true
	}
	damaged := slices.ContainsFunc(tables, func(t Table) bool { return !intact(t) })
	*a = audit{generation, start.Add(min(auditPauseFactor*time.Since(start), maxPause))}
	return !damaged
}

// Damaged reports whether someone has changed the tables, in which case the next Apply repairs them.
// While nobody changes any table it costs one request.
func (k *Keeper) Damaged() bool {
	if k.inSync && (k.connect() != nil || !k.intact()) {
		k.inSync = false
	}
	return !k.inSync
}

func (k *Keeper) intact() bool {
	if len(k.applied) == 0 {
		return true
	}
	generation := k.generation()
	return k.ruleAudit.passes(generation, 2*time.Second, k.applied, k.rulesIntact) &&
		k.elementAudit.passes(generation, time.Minute, k.applied, k.elementsIntact)
}

// generation counts the transactions on all tables, or is 0 if it cannot be read. The library has no call for it.
func (k *Keeper) generation() uint32 {
	if id := k.ask(unix.NFT_MSG_GETGEN, unix.NFPROTO_UNSPEC, nil, unix.NFTA_GEN_ID); len(id) == 4 {
		return binary.BigEndian.Uint32(id)
	}
	return 0
}

// skipOwnTransaction marks the ruleset as audited if our own transaction is its only change since generation before.
func (k *Keeper) skipOwnTransaction(before uint32, rewritten bool) {
	after := k.generation()
	for _, a := range []*audit{&k.ruleAudit, &k.elementAudit} {
		if after == before+1 && (rewritten || a.generation == before) {
			a.generation = after
		}
	}
}

// readHandles asks for the tables' handles, which the library does not pass on.
func (k *Keeper) readHandles() (handles []string) {
	const tableHandle = 4 // NFTA_TABLE_HANDLE
	name, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.NFTA_TABLE_NAME, Data: append([]byte(k.name), 0)}})
	for _, t := range k.applied {
		handles = append(handles, string(k.ask(unix.NFT_MSG_GETTABLE, t.Family, name, tableHandle)))
	}
	return handles
}

// ask returns one attribute of the kernel's answer, or nil.
func (k *Keeper) ask(kind netlink.HeaderType, family Family, attributes []byte, wanted uint16) []byte {
	replies, _ := k.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request},
		Data:   append([]byte{byte(family), headerSize - 1: 0}, attributes...),
	})
	if len(replies) == 0 {
		return nil
	}
	return attribute(replies[0], wanted)
}

// rulesIntact compares the number of chains, and of rules in each: the kernel does not give a rule back as it was sent.
// An old copy of a table, which a host has saved and loaded again, may have the same numbers, but has another handle.
func (k *Keeper) rulesIntact(t Table) bool {
	return slices.Equal(k.handles, k.readHandles()) && tryTwice(func() bool {
		table, err := k.conn.ListTableOfFamily(k.name, t.Family)
		if err != nil || table.Flags != 0 { // such as dormant
			return false
		}
		chains, err := k.conn.ListChainsOfTableFamily(t.Family)
		chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != k.name })
		return err == nil && len(chains) == len(t.Chains) && !slices.ContainsFunc(chains, func(c *nftables.Chain) bool {
			rules, err := k.conn.GetRules(table, c)
			return err != nil || len(rules) != len(t.Chains[c.Name].Rules)
		})
	})
}

func (k *Keeper) elementsIntact(t Table) bool {
	for name, set := range t.Sets {
		sameSize := tryTwice(func() bool {
			elements, err := k.conn.GetSetElements(&nftables.Set{Table: k.table(t.Family), Name: name})
			return err == nil && len(elements) == len(set.Elements)
		})
		if !sameSize {
			return false
		}
	}
	return true
}

// tryTwice repeats a failed check, since another program's transaction can interrupt a listing.
func tryTwice(holds func() bool) bool {
	if holds() {
		return true
	}
	return holds()
}
