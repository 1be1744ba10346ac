package policy

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// A Compiler turns a World into tables. It keeps indexes and its earlier work, so that a change costs only what it touches;
// the result is what a new Compiler would give. It is not safe for concurrent use.
type Compiler struct {
	limits   usage
	pods     *directory
	sets     podSets
	gateways map[netip.Addr]*cluster.Node // nil if the topology has changed
	senders  senders
	families []nft.IP

	serial      int
	policies    memo[*cluster.Policy, *prepared]
	selections  memo[selectionKey, *selection]
	allowlists  memo[string, *allowlist]
	gatewaySets memo[string, nft.Set]
	tenants     map[string]*tenant

	// Of the last compile.
	tables   []nft.Table         // nil if Refresh cannot bring them up to date
	local    map[netip.Addr]bool // the addresses whose holders matter to more than the sets
	headroom int                 // how many elements the sets can gain before some namespace may be over its limit
	vacated  []netip.Addr
}

// NewCompiler returns one for the named node, which knows of no Pod yet.
func NewCompiler(node string) *Compiler {
	pods := newDirectory(node)
	return &Compiler{limits: limits, pods: pods, sets: podSets{pods: pods, byID: map[string]*podSet{}, editLimit: editLimit}}
}

// NotePods takes in changes to Pods, for the next Refresh or Compile.
func (c *Compiler) NotePods(changes []cluster.Change[cluster.Pod]) {
	isLocal := func(pod *cluster.Pod) bool { return pod != nil && pod.Node == c.pods.self }
	for _, change := range changes {
		if c.pods.changePod(change); isLocal(change.Old) || isLocal(change.New) {
			c.tables = nil
		}
	}
}

// NoteReports is like NotePods.
func (c *Compiler) NoteReports(changes []cluster.Change[cluster.Report]) {
	for _, change := range changes {
		c.pods.setReport(cmp.Or(change.New, change.Old).Node, change.New)
	}
}

// NoteTopology says that the next World may have other Ranges, Nodes, AllBlocks or Located.
func (c *Compiler) NoteTopology() { c.gateways, c.tables = nil, nil }

// Reconsider has the next Compile try the refused policies again: they may select fewer pods by now.
func (c *Compiler) Reconsider() { c.tenants, c.tables = nil, nil }

// Refresh returns the last tables with the changes that have been noted, if those have touched only the sets of pods.
// It returns no tables if they are as they were, and false if it takes Compile.
func (c *Compiler) Refresh() (tables []nft.Table, ok bool) {
	for addr := range c.pods.before {
		if c.local[addr] {
			c.tables = nil
		}
	}
	if c.tables == nil {
		return nil, false
	}
	edited, added := c.followPods()
	if c.headroom -= added; c.headroom < 0 {
		c.tables = nil
		return nil, false
	} else if len(edited) == 0 {
		return nil, true
	}
	c.tables = slices.Clone(c.tables)
	c.tables[0].Sets = maps.Clone(c.tables[0].Sets)
	for set := range edited {
		c.addPodSet(c.tables[0], set)
	}
	return c.tables, true
}

func (c *Compiler) followPods() (edited map[*podSet]bool, added int) {
	handovers := c.pods.takeHandovers()
	for _, h := range handovers {
		if h.from != nil && (h.to == nil || h.to.UID != h.from.UID) {
			c.vacated = append(c.vacated, h.addr)
		}
	}
	return c.sets.follow(handovers)
}

// TakeVacated returns the addresses, on any node, whose Pod has gone or changed since its last call.
func (c *Compiler) TakeVacated() (addrs []netip.Addr) {
	addrs, c.vacated = c.vacated, nil
	return addrs
}

// A Result is a node's policy.
type Result struct {
	Tables  []nft.Table
	Held    []Held
	Local   int // how many policies select pods on the node
	Refused []Refusal
}

// Compile admits the host veths to the World, which must have a policy, and returns the node's tables.
func (c *Compiler) Compile(w *World, veths []Veth) (r Result) {
	if c.gateways == nil {
		c.pods.setOwners(w.owners())
		c.gateways = gatewaysOf(w.Nodes, c.pods.owners)
		c.senders, c.gatewaySets = sendersOf(c.gateways), memo[string, nft.Set]{}
	}
	w.holders, w.gateways = c.pods, c.gateways
	r.Held = w.admit(veths)
	c.followPods()
	c.sets.setNamespaces(w.Namespaces)
	if families := w.families(); !slices.Equal(families, c.families) {
		c.families, c.allowlists = families, memo[string, *allowlist]{}
	}
	b := &builder{World: w, Table: nft.NewTable(nft.Inet), families: c.families}
	r.Local, r.Refused = c.addTenants(b)
	r.Tables = b.build()

	c.tables, c.local = r.Tables, map[netip.Addr]bool{}
	for _, veth := range append([]Veth{{Addrs: w.Clean}}, veths...) {
		for _, addr := range veth.Addrs {
			c.local[addr] = true
		}
	}
	c.policies.sweep()
	c.selections.sweep()
	c.allowlists.sweep()
	c.gatewaySets.sweep()
	return r
}

// addTenants adds the chains of the isolated pods, and all that those lead to.
func (c *Compiler) addTenants(b *builder) (local int, refused []Refusal) {
	subjects, local := c.subjects(b.World)
	tenants, used := map[string]*tenant{}, map[string]bool{}
	c.headroom = math.MaxInt
	for namespace, subjects := range subjects {
		t := c.compileTenant(subjects, c.tenants[namespace])
		tenants[namespace], c.headroom = t, min(c.headroom, c.limits[elements]-t.usage[elements])
		for _, s := range subjects {
			b.addPod(s.pod, s.direction, t.chains[s.id])
		}
		for name, a := range t.allowlists {
			b.Chains[name] = nft.Chain{Rules: a.rules}
			maps.Copy(b.Chains, a.Chains)
			maps.Copy(b.Sets, a.Sets)
			maps.Insert(b.Sets, c.gatewaySetsOf(a))
			for id := range a.podSets {
				used[id] = true
				c.addPodSet(b.Table, c.sets.byID[id])
			}
		}
		for p, r := range t.refused {
			refused = append(refused, Refusal{p.Policy, fmt.Sprint(c.limits[r], " ", resourceNames[r])})
		}
	}
	c.tenants = tenants
	c.sets.forget(func(s *podSet) bool { return !used[s.id] })
	slices.SortFunc(refused, func(a, b Refusal) int { return strings.Compare(a.Policy.String(), b.Policy.String()) })
	return local, refused
}

func (c *Compiler) addPodSet(t nft.Table, set *podSet) {
	for _, ip := range c.families {
		t.Sets[set.setName(ip)] = set.inKernel(ip)
	}
}

func (c *Compiler) gatewaySetsOf(a *allowlist) iter.Seq2[string, nft.Set] {
	return func(yield func(string, nft.Set) bool) {
		for _, l := range a.senders {
			for _, ip := range c.families {
				name := gatewaySetName(ip, l)
				find := func() nft.Set { return c.senders.gatewaysIn(ip, l.spans) }
				if _, has := l.sets[ip]; has && !yield(name, c.gatewaySets.get(name, find)) {
					return
				}
			}
		}
	}
}
