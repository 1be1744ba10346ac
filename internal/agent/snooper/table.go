package snooper

import (
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/multicast"
)

// gaps are the times between a port's queries: from when it is new, or may have left a group, until it is at rest.
var gaps = [...]time.Duration{
	250 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	4 * time.Second, 15 * time.Second, intervalSeconds * time.Second,
}

// maxUnanswered is how many queries in a row a member may miss.
const maxUnanswered = 3

// A port is what is known of one port of the bridge.
type port struct {
	namespace string
	groups    map[netip.Addr]int // and how many queries have been sent since each was last reported
	// ignored has the groups beyond the limit, up to as many again, for the metric.
	ignored map[netip.Addr]int
	queries int // since the schedule last started
	due     time.Time
}

// A table has the members on each port, by its index. It does no I/O, and is not safe for concurrent use.
type table struct {
	ports   map[int]*port
	changed bool // since members was last called
}

// setPorts takes each port's namespace. A new port is due for a query, so it does not matter if its first reports came too early.
func (t *table) setPorts(namespaces map[int]string) {
	ports := make(map[int]*port, len(namespaces))
	for index, namespace := range namespaces {
		p := t.ports[index]
		if p == nil {
			p = &port{groups: map[netip.Addr]int{}, ignored: map[netip.Addr]int{}}
		}
		p.namespace, ports[index] = namespace, p
	}
	t.ports, t.changed = ports, true
}

// hear reports whether there is anything to do.
func (t *table) hear(index int, r report, now time.Time) (news bool) {
	p := t.ports[index]
	if p == nil {
		return false
	}
	for _, group := range r.joined {
		news = p.join(group) || news
	}
	t.changed = t.changed || news
	if slices.ContainsFunc(r.left, func(group netip.Addr) bool { _, had := p.groups[group]; return had }) {
		p.restart(now)
		return true
	}
	return news
}

func (p *port) join(group netip.Addr) (isNew bool) {
	for _, set := range []map[netip.Addr]int{p.groups, p.ignored} {
		if _, had := set[group]; had || len(set) < multicast.MaxGroupsPerPod {
			set[group] = 0
			return !had
		}
	}
	return false
}

// restart never asks sooner than the shortest gap, however often it is called.
func (p *port) restart(now time.Time) {
	p.queries = 0
	if soon := now.Add(gaps[0]); soon.Before(p.due) {
		p.due = soon
	}
}

// restartAll is for when reports may have been lost.
func (t *table) restartAll(now time.Time) {
	for _, p := range t.ports {
		p.restart(now)
	}
}

// advance returns the ports to query now, and the time until the next is due. It forgets the members that have stopped answering.
func (t *table) advance(now time.Time) (due []int, wait time.Duration) {
	wait = gaps[len(gaps)-1]
	for index, p := range t.ports {
		if !now.Before(p.due) {
			due, p.due = append(due, index), now.Add(gaps[min(p.queries, len(gaps)-1)])
			p.queries++
			t.age(p.groups)
			t.age(p.ignored)
		}
		wait = min(wait, p.due.Sub(now))
	}
	return due, wait
}

func (t *table) age(groups map[netip.Addr]int) {
	for group, unanswered := range groups {
		if groups[group]++; unanswered >= maxUnanswered {
			delete(groups, group)
			t.changed = true
		}
	}
}

// members returns the groups to report, with the host's own, and how many joins are over a limit.
func (t *table) members(ofHost []netip.Addr) (groups map[string][]netip.Addr, ignored int) {
	joined := map[string]map[netip.Addr]bool{}
	add := func(namespace string, group netip.Addr) {
		if joined[namespace] == nil {
			joined[namespace] = map[netip.Addr]bool{}
		}
		joined[namespace][group] = true
	}
	for _, group := range ofHost {
		add("", group)
	}
	for _, p := range t.ports {
		ignored += len(p.ignored)
		for group := range p.groups {
			add(p.namespace, group)
		}
	}
	t.changed = false
	groups, overNodeLimit := multicast.Share(joined)
	return groups, ignored + overNodeLimit
}
