package netutil

import (
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

// On the nft back end a host may have rules and chains of its own in iptables' tables, and iptables then cannot list or edit
// the built-in chains. So the jumps to our chains are read and written over netlink. iptables-restore can always write our own
// chain, and still does: rules in nft's own encoding would keep the other users of iptables from listing the table.

func (c Chain) readNFTable() (nftTable, error) {
	return readNFTable(c.IPv6, c.Table, func(other nftChain) bool {
		return other.name == c.Name || other.name == c.Parent || other.hook == c.Parent
	})
}

// spareParent names the base chain that we add where the host has given the parent's name to a chain that is on no hook.
func (c Chain) spareParent() string { return "weave-cni-" + c.Parent }

// parentsIn returns the chains that need a jump to c, of which the first may not exist yet.
// Besides the parent, they are the filter table's base chains on the same hook that would drop whatever they have no rule for.
func (c Chain) parentsIn(t nftTable) []nftChain {
	parent, exists := t.chain(c.Parent)
	parent.name = c.Parent
	if exists && slices.Contains(hookNames[:], c.Parent) && (parent.hook != c.Parent || parent.isNAT != (c.Table == "nat")) {
		parent, _ = t.chain(c.spareParent())
		parent.name = c.spareParent()
	}
	parents := []nftChain{parent}
	for _, other := range t.chains {
		if c.Table == "filter" && other.hook == c.Parent && other.name != parent.name && other.refusesTheRest() {
			parents = append(parents, other)
		}
	}
	return parents
}

// jumpsIn knows a jump by its verdict: one that nft has saved and loaded has lost its comment.
func (c Chain) jumpsIn(parent nftChain) []nftRule {
	return slices.DeleteFunc(slices.Clone(parent.rules), func(r nftRule) bool { return r.spec() != "-j "+c.Name })
}

// jumpPosition returns the handle of the rule that a jump must come before, or 0 to put it last.
// The host's rules match first, but for those that end its chain.
func jumpPosition(rules []nftRule) uint64 {
	end := slices.IndexFunc(rules, nftRule.endsChain)
	if end < 0 {
		return 0
	}
	for end > 0 && rules[end-1].refusesProtocol() {
		end--
	}
	return rules[end].handle
}

// hasRulesIn reports whether the chain has exactly its rules, as iptables wrote them.
func (c Chain) hasRulesIn(t nftTable) bool {
	own, exists := t.chain(c.Name)
	return exists && slices.EqualFunc(own.rules, c.Rules, func(have nftRule, want Rule) bool { return have.comment == c.marker(want) })
}

// worksIn also accepts the rules as nft saves and loads them: without comments, and repeated if nothing was flushed first.
func (c Chain) worksIn(t nftTable) bool {
	own, _ := t.chain(c.Name)
	same := func(have nftRule, want Rule) bool {
		return have.comment == c.marker(want) || have.spec() == strings.Join(want.Args, " ")
	}
	return len(own.rules) >= len(c.Rules) && slices.EqualFunc(own.rules[:len(c.Rules)], c.Rules, same) &&
		!slices.ContainsFunc(own.rules[len(c.Rules):], func(have nftRule) bool {
			return have.target != "" && !slices.ContainsFunc(c.Rules, func(want Rule) bool { return same(have, want) })
		})
}

func (c Chain) checkInNFTables() error {
	t, err := c.readNFTable()
	if err != nil {
		return err
	}
	if !c.worksIn(t) {
		return c.lostRules()
	}
	for _, parent := range c.parentsIn(t) {
		if len(c.jumpsIn(parent)) == 0 {
			return c.lostJump(parent.name)
		}
	}
	return nil
}

// nextNFTEdit returns the next step of a repair, or nil if the chain is intact.
func (c Chain) nextNFTEdit() (func() error, error) {
	t, err := c.readNFTable()
	if err != nil {
		return nil, err
	}
	_, hasParent := t.chain(c.Parent)
	unlinked := slices.DeleteFunc(c.parentsIn(t), func(parent nftChain) bool {
		jumps := c.jumpsIn(parent)
		return (parent.name == c.Parent && !hasParent) || (len(jumps) == 1 && jumps[0].comment == c.marker(c.jump()))
	})
	var commands []string
	if !c.hasRulesIn(t) {
		commands = c.fillCommands()
	}
	// iptables creates a built-in chain with its first rule. That comes last: any one jump makes c look intact to MissingChains.
	if !hasParent && len(unlinked) == 0 {
		commands = append(commands, c.restoreLine("-A "+c.Parent, c.jump()))
	}
	switch {
	case len(commands) > 0:
		return func() error { return editTable(c.program(), c.Table, commands) }, nil
	case len(unlinked) > 0:
		return func() error { return c.replaceJumps(t, unlinked) }, nil
	}
	return nil, nil
}

// replaceJumps deletes every jump and adds one: two callers that each kept a different jump could leave none.
func (c Chain) replaceJumps(t nftTable, parents []nftChain) error {
	b, comment := t.batch(), xt.Comment(c.marker(c.jump()))
	for _, parent := range parents {
		if parent.name == c.spareParent() && parent.hook == "" {
			b.AddChain(c.asBaseChain(b.chain(parent.name)))
		}
		b.deleteRules(c.jumpsIn(parent)...)
		// As iptables encodes it.
		jump := &nftables.Rule{Table: b.table, Chain: b.chain(parent.name), Position: jumpPosition(parent.rules), Exprs: []expr.Any{
			&expr.Match{Name: "comment", Info: &comment}, &expr.Counter{}, &expr.Verdict{Kind: expr.VerdictJump, Chain: c.Name},
		}}
		if jump.Position == 0 {
			b.AddRule(jump)
		} else {
			b.InsertRule(jump)
		}
	}
	return b.commit()
}

func (c Chain) asBaseChain(chain *nftables.Chain) *nftables.Chain {
	chain.Hooknum = nftables.ChainHookRef(nftables.ChainHook(slices.Index(hookNames[:], c.Parent)))
	chain.Type, chain.Priority = nftables.ChainTypeFilter, nftables.ChainPriorityFilter
	if c.Table == "nat" {
		chain.Type, chain.Priority = nftables.ChainTypeNAT, nftables.ChainPriorityNATSource
	}
	return chain
}

func (c Chain) removeFromNFTables() error {
	t, err := c.readNFTable()
	if _, exists := t.chain(c.Name); err != nil || !exists {
		return err
	}
	b := t.batch()
	for _, parent := range t.chains {
		jumps := c.jumpsIn(parent)
		b.deleteRules(jumps...)
		if parent.name == c.spareParent() && len(jumps) == len(parent.rules) {
			b.DelChain(b.chain(parent.name))
		}
	}
	b.FlushChain(b.chain(c.Name))
	b.DelChain(b.chain(c.Name))
	return b.commit()
}
