package paths

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

// A network is a model of a cluster: each node has a chooser, and what they choose decides what their probes find.
type network struct {
	t       *testing.T
	now     time.Time
	nodes   map[string]*cluster.Node
	agents  map[string]*agent
	cut     map[string]bool // by pair: nothing passes
	noData  map[string]bool // by pair: only handshakes pass
	noPods  map[string]bool // by direction: the link drops pods' addresses
	apiDown bool
}

type agent struct {
	chooser  *Chooser
	paths    []Path
	found    Findings
	attempts map[string]int
	probing  map[string]Target
}

func pair(a, b string) string { return min(a, b) + max(a, b) }

// newNetwork takes a name for each node, whose letter is its mode: r, o, or n for none. An upper-case one is a relay.
func newNetwork(t *testing.T, names ...string) *network {
	n := &network{t: t, now: time.Unix(1e9, 0), nodes: map[string]*cluster.Node{}, agents: map[string]*agent{}}
	n.cut, n.noData, n.noPods = map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, name := range names {
		node := &cluster.Node{Name: name, Addrs: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}, Relay: name[0] < 'a'}
		node.Published = cluster.Published{MTU: 1440, Gateways: []netip.Addr{netip.AddrFrom4([4]byte{10, 32, byte(i), 1})}}
		n.nodes[name] = node
		n.setMode(name, map[byte]string{'r': api.EncryptionRequired, 'R': api.EncryptionRequired, 'o': api.EncryptionOptional}[name[0]])
		n.restart(name)
	}
	return n
}

func (n *network) setMode(name, mode string) {
	n.nodes[name].Published.Encryption = nil
	if mode != "" {
		n.nodes[name].Published.Encryption = &cluster.Encryption{Mode: mode, PublicKey: cluster.Key{name[0], name[1]}}
	}
}

// restart gives a node a new agent, which finds the routes of the old one.
func (n *network) restart(name string) {
	routed := map[string]Kind{}
	if old := n.agents[name]; old != nil {
		for _, path := range old.paths {
			routed[path.Name] = path.Kind
		}
	}
	found := Findings{Probes: Probes{Results: map[Target]Result{}}, Link: LinkProbes{}, Sessions: map[cluster.Key]Session{}}
	n.agents[name] = &agent{chooser: NewChooser(routed), found: found, attempts: map[string]int{}, probing: map[string]Target{}}
}

func (n *network) path(from, to string) Path {
	all := append(slices.Clone(n.agents[from].paths), Path{Peer: Peer{Node: n.nodes[to]}})
	return all[slices.IndexFunc(all, func(p Path) bool { return p.Name == to })]
}

// carries holds to WireGuard's rule that both ends must have the same way.
func (n *network) carries(a, b string) bool {
	there, back := n.path(a, b), n.path(b, a)
	switch {
	case there.Kind == None || back.Kind == None || there.Via != back.Via:
		return false
	case there.Via != "":
		return n.path(a, there.Via).Via == "" && n.path(b, there.Via).Via == "" && !n.cut[pair(a, there.Via)] && !n.cut[pair(b, there.Via)]
	case (there.Kind == Direct && n.noPods[a+b]) || (back.Kind == Direct && n.noPods[b+a]):
		return false
	}
	return !n.cut[pair(a, b)] && !n.noData[pair(a, b)]
}

// tick is one second, in which each agent chooses, publishes and probes.
func (n *network) tick() {
	n.now = n.now.Add(time.Second)
	var blocks []*cluster.Block
	for name, node := range n.nodes {
		blocks = append(blocks, &cluster.Block{Node: name, CIDR: netip.PrefixFrom(node.Published.Gateways[0], 26)})
	}
	names := slices.Sorted(maps.Keys(n.nodes))
	for _, name := range names {
		node, a := n.nodes[name], n.agents[name]
		self := Self{
			Name: name, Addr: node.Addrs[0], Port: cluster.DefaultPort,
			Encryption: node.Published.Encryption, Detours: node.Published.Detours,
			Preshared: func(string, *cluster.Encryption) cluster.Key { return cluster.Key{1} },
		}
		if node.Published.DirectMAC != (cluster.MAC{}) {
			self.Subnets = []netip.Prefix{prefix("192.0.2.0/24")}
		}
		a.paths = a.chooser.Choose(n.now, self, Peers(name, self.Addr, []netip.Prefix{{}}, n.nodes, blocks), a.found)
	}
	for _, name := range names {
		if !n.apiDown {
			published := new(*n.nodes[name])
			published.Published.Detours = Detours(published, n.agents[name].paths)
			n.nodes[name] = published
		}
		for _, path := range n.agents[name].paths {
			n.probe(name, path)
		}
	}
}

func (n *network) probe(name string, path Path) {
	a := n.agents[name]
	result := Result{State: api.Established}
	if !n.carries(name, path.Name) {
		result = Result{State: api.Failed, Unanswered: true, Repeated: a.found.Results[path.Target].Unanswered}
	}
	if path.Target != (Target{}) && a.probing[path.Name] == path.Target { // a first result takes a second
		a.found.Results[path.Target] = result
	}
	a.probing[path.Name] = path.Target
	passed := !n.noPods[name+path.Name] && (!n.noPods[path.Name+name] || n.path(path.Name, name).Kind != Direct)
	last, probed := a.found.Link[path.Name]
	a.found.Link[path.Name] = LinkResult{Passed: passed, Repeated: !passed && probed && !last.Passed, OneWay: true}
	if path.Attempt != a.attempts[path.Name] {
		a.attempts[path.Name] = path.Attempt
		a.found.Sessions[path.Published.Encryption.PublicKey] = Session{}
	}
	key := path.Published.Encryption
	if path.Attempt > 0 && a.found.Sessions[key.PublicKey].Handshake.IsZero() && !n.cut[pair(name, path.Name)] {
		a.found.Sessions[key.PublicKey] = Session{Endpoint: path.Endpoint, Handshake: n.now.Add(time.Millisecond)}
	}
}

// run returns the ways that a's path to b takes, each with the second at which it began.
func (n *network) run(seconds int, a, b string) string {
	var ways []string
	last := ""
	for second := range seconds {
		n.tick()
		if way := strings.TrimSpace(n.path(a, b).Kind.String() + " " + n.path(a, b).Via); way != last {
			ways, last = append(ways, fmt.Sprint(second, ":", way)), way
		}
	}
	return strings.Join(ways, ", ")
}

func (n *network) want(seconds int, a, b, want string) {
	n.t.Helper()
	if got := n.run(seconds, a, b); got != want {
		n.t.Fatalf("the path from %s to %s: got %q, want %q", a, b, got, want)
	}
}
