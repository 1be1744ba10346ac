package conntrack

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"weave-cni/internal/agent/reconcile"
)

var a, b = []netip.Addr{netip.MustParseAddr("10.0.0.1")}, []netip.Addr{netip.MustParseAddr("10.0.0.2")}

func TestAnAddressAddedAgainDuringAFlushStaysPending(t *testing.T) {
	flushing := Request{}.With(a).With(b)
	if left := flushing.With(a).After(flushing.last); !left.Has(a[0]) || left.Has(b[0]) || flushing.Len() != 2 {
		t.Errorf("left are %v, of %v", left, flushing)
	}
	if after := flushing.Cancelled().With(a).After(flushing.last); !after.Has(a[0]) || after.Has(b[0]) {
		t.Errorf("after a cancellation: %v", after)
	}
}

func TestEachAddressIsFlushedOnceAndOnlyAnUrgentFlushSkipsThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in reconcile.Output[Request]
		var done reconcile.Output[Serial]
		var flushes []string
		var failure error
		loop := New(func(match func(netip.Addr) bool) error {
			time.Sleep(time.Millisecond)
			flushes = append(flushes, fmt.Sprint(match(a[0]), match(b[0])))
			return failure
		}, &in, &done)
		request := func(r Request, want ...string) {
			t.Helper()
			flushes = nil
			in.Publish(&r)
			if err := loop.Reconcile(t.Context()); !errors.Is(err, failure) || !slices.Equal(flushes, want) {
				t.Fatalf("flushed %q, want %q; the error is %v", flushes, want, err)
			}
		}
		r := Request{}.With(a)
		request(r, "true false")
		r = r.With(b) // the enforcer has not dropped the first yet
		request(r)
		r.Urgent, failure = true, errors.New("no")
		request(r, "false true")
		if !r.After(*done.Load()).Has(b[0]) {
			t.Fatal("a failed flush counts as done")
		}
		failure = nil
		request(r, "false true")
		request(r)
	})
}
