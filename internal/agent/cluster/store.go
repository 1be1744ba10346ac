package cluster

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"
)

// Freshness says how far a [Cache] can be trusted.
type Freshness struct {
	HasNetwork bool // Nodes, blocks and multicast reports have been listed
	HasPods    bool // this node's
	// HasOtherPods is set while the other Pods are asked for, once they have been listed.
	HasOtherPods bool
	Synced       bool // all else has been listed
	// BehindSince is when some part of the cache stopped following the API, or zero if all do. PodsBehindSince is that for Pods.
	BehindSince, PodsBehindSince time.Time
	Problem                      string // why the cache is incomplete or behind
}

// A Cache is the agent's copy of the cluster. With policy turned off, Namespaces, Policies and Reports stay empty.
type Cache struct {
	Nodes      Store[Node]
	Unlisted   Store[Node] // those that the latest list of Nodes lacked, with no word of their deletion
	Blocks     Store[Block]
	Malformed  Store[MalformedBlock]
	Pods       Store[Pod] // this node's
	OtherPods  Store[Pod] // empty unless Freshness.HasOtherPods
	Namespaces Store[Namespace]
	Policies   Store[Policy]
	Reports    Store[Report]
	Multicast  Store[MulticastReport]
	Orders     Store[Order] // filled only during a move
}

// PodsIn lists the node's own Pods, and then the others.
func PodsIn(own, others *Store[Pod]) []*Pod { return slices.Concat(own.List(), others.List()) }

// A Store holds the objects of one kind, by name or namespace/name. It is safe for concurrent use.
type Store[T any] struct {
	subscribers []func()

	mutex   sync.Mutex
	values  map[string]*T
	version uint64
	// Copies for readers, made when first asked for after a change.
	list   []*T
	byName map[string]*T
	// unread has the value before its first change since the last call of Changes, for each name. It is nil if nobody calls that.
	unread map[string]*T
}

// A Change has nil for a value that has been added or deleted.
type Change[T any] struct{ Old, New *T }

// Changes returns those since its last call; the first call gives all values as added. A store can have only one such reader.
func (s *Store[T]) Changes() (changes []Change[T]) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.unread == nil {
		changes = make([]Change[T], 0, len(s.values))
		for _, value := range s.values {
			changes = append(changes, Change[T]{New: value})
		}
	}
	for name, old := range s.unread {
		if now := s.values[name]; now != old {
			changes = append(changes, Change[T]{old, now})
		}
	}
	s.unread = map[string]*T{}
	return changes
}

// Rewind makes the next call of Changes like the first, and keeps no record until then.
func (s *Store[T]) Rewind() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.unread = nil
}

func (s *Store[T]) record(name string) {
	if _, recorded := s.unread[name]; s.unread != nil && !recorded {
		s.unread[name] = s.values[name]
	}
}

// Shared returns the store's own value if that equals this one, so that a list which changes nothing takes no more memory.
func (s *Store[T]) Shared(name string, value *T) *T {
	if own := s.Get(name); reflect.DeepEqual(own, value) {
		return own
	}
	return value
}

// Subscribe registers notify to run after each change. Call it before the first Set.
func (s *Store[T]) Subscribe(notify func()) { s.subscribers = append(s.subscribers, notify) }

// Set adds or replaces a value, or with nil deletes it. It ignores an equal value, which most updates reduce to.
func (s *Store[T]) Set(name string, value *T) {
	s.notifyIf(s.set(name, value))
}

// Replace makes these the only values, in one step. The store keeps the map.
func (s *Store[T]) Replace(values map[string]*T) { s.notifyIf(s.replace(values)) }

func (s *Store[T]) notifyIf(changed bool) {
	if changed {
		for _, notify := range s.subscribers {
			notify()
		}
	}
}

func (s *Store[T]) replace(values map[string]*T) (changed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if maps.EqualFunc(s.values, values, func(a, b *T) bool { return a == b || reflect.DeepEqual(a, b) }) {
		return false
	}
	for _, some := range []map[string]*T{s.values, values} {
		for name := range some {
			if s.unread != nil && s.values[name] != values[name] {
				s.record(name)
			}
		}
	}
	s.values, s.list, s.byName = values, nil, nil
	s.version++
	return true
}

func (s *Store[T]) set(name string, value *T) (changed bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if reflect.DeepEqual(s.values[name], value) {
		return false
	}
	s.record(name)
	switch {
	case value == nil:
		delete(s.values, name)
	case s.values == nil:
		s.values = map[string]*T{name: value}
	default:
		s.values[name] = value
	}
	s.list, s.byName = nil, nil
	s.version++
	return true
}

// Version counts the changes. Read it before the values, so that a change in between is noticed next time.
func (s *Store[T]) Version() uint64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.version
}

// Get returns one value, or nil.
func (s *Store[T]) Get(name string) *T {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.values[name]
}

// List returns the values in no order. The caller must not change the slice.
func (s *Store[T]) List() []*T {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.list == nil {
		s.list = slices.AppendSeq(make([]*T, 0, len(s.values)), maps.Values(s.values))
	}
	return s.list
}

// ByName returns the values by name. The caller must not change the map.
func (s *Store[T]) ByName() map[string]*T {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.byName == nil {
		s.byName = maps.Clone(s.values)
	}
	return s.byName
}
