// Package snooper learns which multicast groups have a member on this node, as a switch does: it listens to IGMP and MLD, and
// sends queries. So it needs no way into a pod, and serves virtual machines and other networks' pods alike.
package snooper

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/migrate"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/agent/nft"
	"weave-cni/internal/agent/pods"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/node"
)

const (
	// learningTime gives every pod two queries to answer, before a new agent says who the members are.
	learningTime = 450 * time.Millisecond
	// joinDelay lets the joins of a program that starts become one change.
	joinDelay = 50 * time.Millisecond
)

// Status is first published once the members are known.
type Status struct {
	cluster.Members
	Ignored int // the joins that are over a limit
}

// Inputs are what the controller reads besides the kernel.
type Inputs struct {
	LocalPods reconcile.Input[pods.Snapshot]
	Datapath  reconcile.Input[datapath.Multicast]
}

type snooper struct {
	in   Inputs
	out  *reconcile.Output[Status]
	loop *reconcile.Loop
	ipv6 bool

	socket     int
	snapshot   *pods.Snapshot
	serial     int
	learningTo time.Time
	ofHost     []netip.Addr
	hostReadAt time.Time

	listening, hostChanged atomic.Bool

	mutex sync.Mutex // the listener shares the table
	table table
}

// New returns the controller. A node that cannot snoop asks for every group.
func New(c config.Config, canSnoop bool, in Inputs, out *reconcile.Output[Status]) *reconcile.Loop {
	loop := &reconcile.Loop{Name: "snooper"}
	if mode := c.Multicast.Mode; mode != config.MulticastOn || !canSnoop {
		loop.Reconcile = func(context.Context) error {
			out.Publish(&Status{Members: cluster.Members{AllGroups: mode != config.MulticastOff}})
			return nil
		}
		return loop
	}
	s := &snooper{in: in, out: out, loop: loop, ipv6: cluster.RangeOfFamily(c.AllRanges(), netip.IPv6Unspecified()).IsValid()}
	loop.Interval, loop.Reconcile = reconcile.Tick, s.reconcile
	return loop.Watch(0, in.Datapath).Watch(joinDelay, in.LocalPods)
}

func (s *snooper) reconcile(ctx context.Context) error {
	snapshot, serial, now := s.in.LocalPods.Load(), s.in.Datapath.Value().Serial, time.Now()
	if snapshot == nil {
		return nil
	}
	if err := s.listen(ctx); err != nil {
		s.out.PublishIfChanged(&Status{Members: cluster.Members{AllGroups: true}})
		return err
	}
	s.readHost(snapshot, now)
	due := s.update(snapshot, serial, now)
	return s.sendQueries(due)
}

// listen starts the listener, unless it runs.
func (s *snooper) listen(ctx context.Context) error {
	if s.listening.Load() {
		return nil
	}
	tapper, err := nft.OpenTapper()
	if err != nil {
		return err
	}
	s.listening.Store(true)
	s.serial = 0 // so that it learns from the start
	go func() {
		defer s.listening.Store(false)
		if err := tapper.Run(ctx, s.hear, s.queryAll); ctx.Err() == nil {
			slog.Warn(err.Error())
		}
	}()
	return nil
}

func (s *snooper) hear(port int, packet []byte) {
	r := parseReport(packet)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if port == 0 && len(r.joined)+len(r.left) > 0 {
		s.hostChanged.Store(true)
	} else if !s.table.hear(port, r, time.Now()) {
		return
	}
	s.loop.Trigger(joinDelay)
}

func (s *snooper) queryAll() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.table.restartAll(time.Now())
	s.hostChanged.Store(true)
}

// readHost takes the host's reports only as a sign of change, since its groups can be read.
func (s *snooper) readHost(snapshot *pods.Snapshot, now time.Time) {
	if !s.hostChanged.Swap(false) && now.Sub(s.hostReadAt) < reconcile.Resync {
		return
	}
	groups := s.groupsOfHost(net.Interface{Index: snapshot.Bridge.Index, Name: snapshot.Bridge.Name})
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.table.changed = s.table.changed || !slices.Equal(groups, s.ofHost)
	s.ofHost, s.hostReadAt = groups, now
}

// update publishes what has changed, and returns the ports to query.
func (s *snooper) update(snapshot *pods.Snapshot, serial int, now time.Time) (due []int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if snapshot != s.snapshot {
		s.snapshot = snapshot
		s.table.setPorts(portsOf(snapshot))
	}
	if serial != s.serial {
		s.serial, s.learningTo, s.table.changed = serial, now.Add(learningTime), true
		s.table.restartAll(now)
		s.hostChanged.Store(true)
	}
	if serial != 0 { // until then no answer would arrive
		var wait time.Duration
		if due, wait = s.table.advance(now); wait < reconcile.Tick {
			s.loop.Trigger(wait)
		}
	}
	// A new node reports at once, before it has a block, so that its peers never have to send it every group.
	if known := len(s.table.ports) == 0 || (serial != 0 && now.After(s.learningTo)); known && s.table.changed {
		groups, ignored := s.table.members(s.ofHost)
		if ignored > 0 && s.out.Value().Ignored == 0 {
			slog.Warn("pods have joined too many multicast groups, and get some of them from this node alone",
				"limitForEachPod", multicast.MaxGroupsPerPod, "limitForTheNode", multicast.MaxGroupsPerNode)
		}
		s.out.PublishIfChanged(&Status{cluster.Members{Groups: groups}, ignored})
	}
	return due
}

// portsOf returns the bridge's ports that lead to no other node, each with its Pod's namespace, or "" if that is not known.
func portsOf(snapshot *pods.Snapshot) map[int]string {
	ports := map[int]string{}
	for _, link := range snapshot.BridgePorts {
		if !slices.Contains(node.Tunnels(), link.Name) && link.Name != migrate.WeaveNetPort {
			ports[link.Index] = ""
		}
	}
	for _, lease := range snapshot.Leases {
		namespace, _, isPod := strings.Cut(lease.Pod, "/")
		if _, isPort := ports[lease.Link.Index]; isPort && isPod && len(namespace) <= maxNamespace {
			ports[lease.Link.Index] = namespace
		}
	}
	return ports
}

// maxNamespace is the longest name that Kubernetes allows, and so a MulticastReport.
const maxNamespace = 63
