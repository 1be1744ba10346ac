package nft

import (
	"errors"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
)

// elementsPerMessage keeps a list of elements, each perhaps with a chain's name, under netlink's 64 KiB.
const elementsPerMessage = 128

// A batch is the requests that turn one table into another.
type batch struct {
	*nftables.Conn
	table *nftables.Table
	err   error
}

// replace deletes whatever the kernel has, and creates the table again if it is wanted.
// It adds the table first, because deleting a missing one would fail the batch.
func (b *batch) replace(want Table, wanted bool) {
	b.AddTable(b.table)
	b.DelTable(b.table)
	if wanted {
		b.AddTable(b.table)
		b.edit(Table{}, want)
	}
}

// edit touches only what differs. It creates chains and sets before the rules that use them, and deletes them after.
func (b *batch) edit(have, want Table) {
	sameRules := func(name string) bool {
		return slices.EqualFunc(have.Chains[name].Rules, want.Chains[name].Rules, func(a, b Rule) bool {
			return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
		})
	}
	for name, chain := range want.Chains {
		if _, had := have.Chains[name]; !had {
			b.AddChain(b.chain(name, chain.Hook))
		}
	}
	for name := range have.Chains {
		if !sameRules(name) {
			b.FlushChain(b.chain(name, Hook{}))
		}
	}
	for name, set := range want.Sets {
		old, had := have.Sets[name]
		if !had {
			b.addError(b.AddSet(b.set(name, set), nil))
		}
		b.editElements(name, old, set)
	}
	for name, chain := range want.Chains {
		if !sameRules(name) {
			for _, rule := range chain.Rules {
				b.AddRule(&nftables.Rule{Table: b.table, Chain: b.chain(name, Hook{}), Exprs: rule.expressions()})
			}
		}
	}
	for name, set := range have.Sets {
		if _, kept := want.Sets[name]; kept {
			continue
		}
		if set.Verdicts != nil { // before Linux 6.4, a deleted map holds on to its chains until the transaction is over
			b.FlushSet(&nftables.Set{Table: b.table, Name: name})
		}
		b.DelSet(&nftables.Set{Table: b.table, Name: name})
	}
	for name := range have.Chains {
		if _, kept := want.Chains[name]; !kept {
			b.DelChain(b.chain(name, Hook{}))
		}
	}
}

func (b *batch) editElements(name string, have, want Set) {
	removed, added := difference(have.Elements, want.Elements)
	if !want.Intervals {
		for key, verdict := range want.Verdicts {
			if old, had := have.Verdicts[key]; had && old != verdict {
				removed, added = append(removed, key), append(added, key)
			}
		}
	}
	for piece := range slices.Chunk(removed, elementsPerMessage) {
		b.addError(b.SetDeleteElements(b.set(name, want), elements(piece, Set{})))
	}
	for piece := range slices.Chunk(added, elementsPerMessage) {
		b.addError(b.SetAddElements(b.set(name, want), elements(piece, want)))
	}
}

func elements(keys []string, of Set) []nftables.SetElement {
	all := make([]nftables.SetElement, 0, len(keys))
	for _, key := range keys {
		for i, bound := range of.bounds(key) {
			element := nftables.SetElement{Key: []byte(bound), IntervalEnd: i == 1}
			if of.Verdicts != nil && !element.IntervalEnd {
				element.VerdictData = of.Verdicts[key].verdict()
			}
			all = append(all, element)
		}
	}
	return all
}

func (b *batch) addError(err error) { b.err = errors.Join(b.err, err) }

func (b *batch) chain(name string, hook Hook) *nftables.Chain {
	chain := &nftables.Chain{Table: b.table, Name: name}
	if hook.number != nil {
		chain.Type, chain.Hooknum, chain.Priority = hook.kind, hook.number, &hook.priority
	}
	return chain
}

func (b *batch) set(name string, s Set) *nftables.Set {
	// The kernel finds sets by name. Without an ID the library would number them, from a counter that it does not lock.
	set := &nftables.Set{Table: b.table, ID: 1, Name: name, KeyType: keyType(s.Key), Interval: s.Intervals}
	if s.Verdicts != nil {
		set.IsMap, set.DataType = true, nftables.TypeVerdict
	}
	if s.Meters {
		set.Dynamic, set.HasTimeout, set.Timeout = true, true, meterTimeout
	}
	if len(s.Key) == 1 && s.Key[0].meta {
		set.KeyByteOrder = binaryutil.NativeEndian // for nft list
	}
	return set
}
