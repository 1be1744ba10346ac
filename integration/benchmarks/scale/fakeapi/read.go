//go:build e2e

package fakeapi

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func (s *Server) list(w *response, q request, r *resource) {
	entries, revision := s.snapshot(r)
	at := 0
	_, _ = fmt.Sscanf(q.Continue, "%d-%d", &at, &revision) // the first page has none
	unlimited := q.Limit == 0 || q.ResourceVersion == "0"  // the watch cache ignores a limit
	var page []*entry
	for ; at < len(entries) && (unlimited || len(page) < int(q.Limit)); at++ {
		if q.selects(entries[at]) {
			page = append(page, entries[at])
		}
	}
	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(revision)}
	if slices.ContainsFunc(entries[at:], q.selects) {
		meta.Continue = fmt.Sprintf("%d-%d", at, revision)
	}
	r.writeList(w, meta, page)
}

func (s *Server) watch(ctx context.Context, w *response, q request, r *resource) {
	revision, _ := strconv.Atoi(q.ResourceVersion) // none is like 0
	if q.verb == verbStream || revision == 0 {
		revision = s.sendInitialEvents(w, q, r)
	}
	for {
		changes, more := s.changesAfter(r, revision)
		for _, c := range changes {
			revision = c.revision
			if kind, e := r.eventFor(q, c); e != nil {
				r.writeEvent(w, kind, e)
			}
		}
		w.flush()
		select {
		case <-more:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) sendInitialEvents(w *response, q request, r *resource) (revision int) {
	entries, revision := s.snapshot(r)
	for _, e := range entries {
		if q.selects(e) {
			r.writeEvent(w, watch.Added, e)
		}
	}
	if q.verb == verbStream {
		bookmark := r.newObject()
		bookmark.SetResourceVersion(strconv.Itoa(revision))
		bookmark.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		r.writeEvent(w, watch.Bookmark, r.encode(bookmark))
	}
	return revision
}

// eventFor returns what a watch shows of a change, or nil. An object that leaves the selector is deleted, in the state that it had before.
func (r *resource) eventFor(q request, c change) (watch.EventType, *entry) {
	was, is := q.selects(c.before), !c.deleted && q.selects(c.after)
	switch {
	case was && is:
		return watch.Modified, c.after
	case is:
		return watch.Added, c.after
	case was:
		last := r.decode(c.before)
		last.SetResourceVersion(strconv.Itoa(c.revision))
		return watch.Deleted, r.encode(last)
	}
	return "", nil
}
