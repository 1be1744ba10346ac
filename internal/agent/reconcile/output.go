package reconcile

import (
	"cmp"
	"reflect"
	"sync/atomic"
)

// A Source tells its subscribers when it has changed. Subscribe before any loop runs; notify must not block.
type Source interface{ Subscribe(notify func()) }

// An Input is the reading end of an [Output].
type Input[T any] interface {
	Source
	// Load returns the latest value, which nobody may change, or nil before the first.
	Load() *T
	// Value is Load for a reader that treats "nothing yet" as the zero value.
	Value() T
}

// An Output holds the latest value from one controller. It is safe for concurrent use.
type Output[T any] struct {
	value       atomic.Pointer[T]
	subscribers []func()
}

// Load implements [Input].
func (o *Output[T]) Load() *T { return o.value.Load() }

// Value implements [Input].
func (o *Output[T]) Value() T { return *cmp.Or(o.Load(), new(T)) }

// Subscribe implements [Source].
func (o *Output[T]) Subscribe(notify func()) { o.subscribers = append(o.subscribers, notify) }

// Publish replaces the value. The caller must not change it afterwards.
func (o *Output[T]) Publish(value *T) {
	o.value.Store(value)
	for _, notify := range o.subscribers {
		notify()
	}
}

// PublishIfChanged keeps the old value if the new one is equal, so that readers can compare pointers.
func (o *Output[T]) PublishIfChanged(value *T) {
	if !reflect.DeepEqual(value, o.Load()) {
		o.Publish(value)
	}
}
