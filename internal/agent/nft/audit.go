package nft

import (
	"slices"
	"time"

	"github.com/google/nftables"
)

// auditPauseFactor keeps an audit to a fiftieth of a core: kube-proxy changes the ruleset all the time, and a large table is slow to list.
const auditPauseFactor = 50

// auditSlice is how long the audit of elements goes on at a time.
const auditSlice = 10 * time.Millisecond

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
	if len(k.unaudited) == 0 {
		k.elementAudit.passes(generation, 0, k.applied, k.queueSets)
	}
	return k.ruleAudit.passes(generation, 2*time.Second, k.applied, k.rulesIntact) && k.nextSetsIntact()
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
		counts, countErr := k.countRules(t.Family)
		return err == nil && countErr == nil && len(chains) == len(t.Chains) &&
			!slices.ContainsFunc(chains, func(c *nftables.Chain) bool { return counts[c.Name] != len(t.Chains[c.Name].Rules) })
	})
}

type setName struct {
	family Family
	name   string
}

func (k *Keeper) queueSets(t Table) bool {
	for name, set := range t.Sets {
		if !set.Meters {
			k.unaudited = append(k.unaudited, setName{t.Family, name})
		}
	}
	return true
}

// nextSetsIntact looks at sets for a short time only, since whatever is to be applied next waits for it.
func (k *Keeper) nextSetsIntact() bool {
	start := time.Now()
	if len(k.unaudited) == 0 || start.Before(k.elementAudit.due) {
		return true
	}
	defer func() { k.elementAudit.due = start.Add(auditPauseFactor * time.Since(start)) }()
	for len(k.unaudited) > 0 && time.Since(start) < auditSlice {
		next := k.unaudited[0]
		k.unaudited = k.unaudited[1:]
		t, _ := find(k.applied, next.family)
		if set, kept := t.Sets[next.name]; kept && !tryTwice(func() bool { return k.elementsIntact(next, set) }) {
			return false
		}
	}
	return true
}

// elementsIntact counts those of a small set. The kernel is slow to list a large one, so it looks up a sample of that.
func (k *Keeper) elementsIntact(s setName, want Set) bool {
	const maxListed, sampleSize = 4096, 32
	size := want.Elements.Len()
	if size <= maxListed {
		keys, err := k.readKeys(s.family, s.name)
		return err == nil && len(keys) == len(want.kernelKeys())
	}
	for range sampleSize {
		if !k.hasKey(s.family, s.name, want.bounds(want.Elements.pick())[0]) {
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
