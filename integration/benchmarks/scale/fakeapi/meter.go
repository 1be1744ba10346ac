//go:build e2e

package fakeapi

import (
	"sync"
	"sync/atomic"
)

// A Kind is all requests that have one description, such as "LIST pods", and one source.
type Kind struct {
	Request string
	Source  Source
}

// A Tally sums up the requests of one kind.
type Tally struct {
	Count, Bytes int64 // the bytes are those of the responses so far
	IsWatch      bool
}

type counter struct {
	count   int64
	bytes   atomic.Int64
	isWatch bool
}

// A meter counts requests. It is safe for concurrent use.
type meter struct {
	mutex    sync.Mutex
	counters map[Kind]*counter
}

// count notes a request, and returns where to add the size of its response.
func (m *meter) count(kind Kind, isWatch bool) *atomic.Int64 {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.counters[kind] == nil {
		m.counters[kind] = &counter{isWatch: isWatch}
	}
	m.counters[kind].count++
	return &m.counters[kind].bytes
}

// Requests returns all that the server has been asked.
func (m *meter) Requests() map[Kind]Tally {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	tallies := map[Kind]Tally{}
	for kind, c := range m.counters {
		tallies[kind] = Tally{c.count, c.bytes.Load(), c.isWatch}
	}
	return tallies
}

// Sent returns the bytes that it has sent on watches, and in all other responses.
func (m *meter) Sent() (watched, other int64) {
	for _, tally := range m.Requests() {
		if tally.IsWatch {
			watched += tally.Bytes
		} else {
			other += tally.Bytes
		}
	}
	return watched, other
}
