package nft

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// unknownRules equal no rules of ours, so a chain that has them is filled again.
var unknownRules = []Rule{nil}

// read returns what the kernel has in a table, such as an earlier agent's, if edits can turn that into want.
// Replacing a table drops packets: those that are in its old rules at the commit find its sets already empty.
func (k *Keeper) read(want Table) (have Table, editable bool) {
	table, err := k.conn.ListTableOfFamily(k.name, want.Family)
	if err != nil || table.Flags != 0 {
		return have, false
	}
	have = NewTable(want.Family)
	return have, k.readChains(have, want) && k.readSets(table, have, want)
}

func (k *Keeper) readChains(into, want Table) (editable bool) {
	chains, err := k.conn.ListChainsOfTableFamily(want.Family)
	for _, c := range chains {
		if c.Table.Name != k.name {
			continue
		}
		if wanted, kept := want.Chains[c.Name]; kept && !wanted.Hook.isOf(c) {
			return false
		}
		into.Chains[c.Name] = Chain{Rules: unknownRules}
	}
	return err == nil
}

func (h Hook) isOf(c *nftables.Chain) bool {
	if h.number == nil || c.Hooknum == nil {
		return h.number == nil && c.Hooknum == nil
	}
	accepts := c.Policy == nil || *c.Policy == nftables.ChainPolicyAccept
	return accepts && c.Type == h.kind && *c.Hooknum == *h.number && c.Priority != nil && *c.Priority == h.priority
}

func (k *Keeper) readSets(table *nftables.Table, into, want Table) (editable bool) {
	sets, err := k.conn.GetSets(table)
	for _, s := range sets {
		wanted, kept := want.Sets[s.Name]
		if s.Anonymous || (kept && (s.IsMap != (wanted.Verdicts != nil) || s.Interval != wanted.Intervals)) {
			return false
		}
		have := Set{}
		if s.IsMap {
			have.Verdicts = map[string]Step{}
		}
		if kept && !wanted.Meters {
			if have, editable = k.readSet(s, wanted); !editable {
				return false
			}
		}
		into.Sets[s.Name] = have
	}
	return err == nil
}

func (k *Keeper) readSet(s *nftables.Set, wanted Set) (have Set, editable bool) {
	if k.connect() != nil { // for a new deadline: a large set takes a while
		return have, false
	}
	if s.IsMap && !s.Interval {
		elements, err := k.conn.GetSetElements(s)
		have.Verdicts = make(map[string]Step, len(elements))
		for _, element := range elements {
			have.Verdicts[string(element.Key)] = parseVerdict(element.Val)
		}
		have.Elements = KeysOf(slices.Collect(maps.Keys(have.Verdicts)))
		return have, err == nil
	}
	keys, err := k.readKeys(s.Table.Family, s.Name)
	if s.Interval && len(keys) > 0 {
		slices.Sort(keys)
		return wanted, err == nil && slices.Equal(keys, wanted.kernelKeys())
	}
	return Set{Elements: KeysOf(keys)}, err == nil
}

// parseVerdict reads the value of a map's element, which the library passes on undecoded.
func parseVerdict(value []byte) (verdict Step) {
	if len(value) == 0 {
		return verdict
	}
	verdict.op = opVerdict
	attrs, _ := netlink.UnmarshalAttributes(value) // a verdict that cannot be read equals none of ours, and is replaced
	for _, a := range attrs {
		switch {
		case a.Type == unix.NFTA_VERDICT_CODE && len(a.Data) == 4:
			verdict.quantity = int(int32(binary.BigEndian.Uint32(a.Data)))
		case a.Type == unix.NFTA_VERDICT_CHAIN:
			verdict.a = unix.ByteSliceToString(a.Data)
		}
	}
	return verdict
}
