package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"weave-cni/internal/agent/cluster"
)

// A server is an API with Nodes alone, a page for each, and watches that say nothing unless told to.
type server struct {
	cluster.Cache
	t     *testing.T
	fresh atomic.Pointer[cluster.Freshness]

	sync.Mutex
	log      bytes.Buffer
	revision int
	cached   int            // the watch cache's revision, if it is ahead
	nodes    map[string]int // the revision of each
	old      bool           // it cannot stream a list
	ofEtcd   int            // the pages of lists that it has read there
	group    *Informers
	fault    func(*http.Request) (status int, err error)
	lists    map[string]int // those begun, by resource
	watches  map[string]*io.PipeWriter
}

func (s *server) Write(line []byte) (int, error) {
	s.Lock()
	defer s.Unlock()
	return s.log.Write(line)
}

func nodeJSON(name string, revision int) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "resourceVersion": "%d"}}`, name, revision)
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.Lock()
	defer s.Unlock()
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	if status, err := s.fault(r); status != 0 || err != nil {
		response.StatusCode = status
		return response, err
	}
	resource, query := path.Base(r.URL.Path), r.URL.Query()
	if strings.Contains(query.Get("fieldSelector"), "spec.nodeName!=") {
		resource = otherPods
	}
	kind := cmp.Or(map[string]string{nodes: `"v1", "kind": "Node`, pods: `"v1", "kind": "Pod`, otherPods: `"v1", "kind": "Pod`}[resource],
		`"weave-cni.internal/v1", "kind": "AddressBlock`)
	if query.Has("sendInitialEvents") {
		return s.stream(response, resource, kind), nil
	} else if query.Has("watch") {
		response.Body, s.watches[resource] = io.Pipe()
		return response, nil
	}
	var item, next string
	revision := s.revision
	if query.Get("resourceVersion") == "0" {
		revision = max(revision, s.cached)
	}
	name, byName := strings.CutPrefix(query.Get("fieldSelector"), "metadata.name=")
	if !byName && !query.Has("continue") {
		s.lists[resource]++
	}
	if !byName && query.Has("limit") {
		s.ofEtcd++
	}
	if wanted, _ := strconv.Atoi(query.Get("resourceVersion")); wanted > max(s.revision, s.cached) {
		response.StatusCode, response.Body = http.StatusGatewayTimeout, io.NopCloser(strings.NewReader(
			`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}`))
		return response, nil
	}
	if !byName && !query.Has("limit") && resource == nodes {
		item = strings.Join(s.nodesAs("%s"), ",")
	} else if at, _ := strconv.Atoi(query.Get("continue")); !byName && at < len(s.nodes) && resource == nodes {
		name, next = slices.Sorted(maps.Keys(s.nodes))[at], strconv.Itoa(at+1)
	}
	if s.nodes[name] != 0 {
		item = nodeJSON(name, s.nodes[name])
	}
	response.Body = io.NopCloser(strings.NewReader(fmt.Sprintf(
		`{"apiVersion": %sList", "metadata": {"resourceVersion": "%d", "continue": %q}, "items": [%s]}`, kind, revision, next, item)))
	return response, nil
}

func (s *server) nodesAs(form string) (all []string) {
	for name, revision := range s.nodes {
		all = append(all, fmt.Sprintf(form, nodeJSON(name, revision)))
	}
	return all
}

func (s *server) stream(response *http.Response, resource, kind string) *http.Response {
	if s.old {
		response.StatusCode = http.StatusUnprocessableEntity
		return response
	}
	s.lists[resource]++
	events := map[string][]string{
		nodes:     s.nodesAs(`{"type": "ADDED", "object": %s}`),
		otherPods: {`{"type": "ADDED", "object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "far"}}}`},
	}[resource]
	end := fmt.Sprintf(`{"type": "BOOKMARK", "object": {"apiVersion": %s",
		"metadata": {"resourceVersion": "%d", "annotations": {"k8s.io/initial-events-end": "true"}}}}`, kind, s.revision)
	response.Body = io.NopCloser(strings.NewReader(strings.Join(events, "") + end))
	return response
}

const otherPods = "others' pods"

func healthy(*http.Request) (int, error) { return 0, nil }

func withServer(t *testing.T, fault func(*http.Request) (int, error), test func(*server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{
			t: t, revision: 100, nodes: map[string]int{"a": 10, "b": 20, "c": 90}, fault: fault,
			lists: map[string]int{}, watches: map[string]*io.PipeWriter{},
		}
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(s, nil)))
		client, err := newClient(&rest.Config{Host: "http://api.invalid", Transport: s})
		if err != nil {
			t.Fatal(err)
		}
		s.group = client.Informers(&s.Cache, Scope{Node: "here"}, s.fresh.Store)
		s.group.WantOtherPods(true)
		go s.group.Run(t.Context())
		time.Sleep(20 * time.Second)
		test(s)
	})
}

// change edits the server, and lets time pass.
func (s *server) change(wait time.Duration, edit func()) {
	s.Lock()
	edit()
	s.Unlock()
	time.Sleep(wait)
}

func (s *server) endWatches() {
	for _, watch := range s.watches {
		_ = watch.Close()
	}
}

func (s *server) want(names string, listsOfPods, warnings int) {
	s.t.Helper()
	s.Lock()
	defer s.Unlock()
	const form = "Nodes %s, %d lists of Pods, %d warnings, %d recoveries, up to date: %t"
	log, fresh := s.log.String(), *s.fresh.Load()
	got := fmt.Sprintf(form, strings.Join(slices.Sorted(maps.Keys(s.Nodes.ByName())), ""), s.lists[otherPods], strings.Count(log, "WARN"),
		strings.Count(log, "recovered"), fresh == cluster.Freshness{HasNetwork: true, HasPods: true, HasOtherPods: true, Synced: true})
	if want := fmt.Sprintf(form, names, listsOfPods, warnings, warnings, true); got != want {
		s.t.Fatalf("got %s, want %s\n%+v\n%s", got, want, fresh, log)
	}
}

func TestAFailedPageIsAskedForAgain(t *testing.T) {
	pages := 0
	withServer(t, func(r *http.Request) (int, error) {
		if r.URL.Query().Has("continue") {
			if pages++; pages%2 == 1 {
				return http.StatusGatewayTimeout, nil
			}
		}
		return 0, nil
	}, func(s *server) {
		s.change(time.Minute, func() { s.revision, s.nodes = 50, map[string]int{"a": 10, "b": 20} }) // after a restore, lists have pages
		if s.want("ab", 2, 1); pages < 4 {
			t.Errorf("%d requests for later pages", pages)
		}
	})
}

func TestListsSpareEtcd(t *testing.T) {
	for _, old := range []bool{false, true} {
		withServer(t, healthy, func(s *server) {
			s.change(time.Minute, func() { s.old, s.revision, s.nodes["c"], s.nodes["d"] = old, 120, 110, 120 })
			if s.want("abcd", 1, 0); s.lists[nodes] != 2 || s.ofEtcd != 0 {
				t.Errorf("old %t: %d lists of Nodes, and %d pages from etcd", old, s.lists[nodes], s.ofEtcd)
			}
		})
	}
}

func TestOthersPodsAreReadOnlyWhileTheyAreWanted(t *testing.T) {
	withServer(t, healthy, func(s *server) {
		s.group.WantOtherPods(false)
		time.Sleep(time.Second)
		var err error
		s.change(0, func() { _, err = s.watches[otherPods].Write([]byte("{")) })
		if f := *s.fresh.Load(); err == nil || s.OtherPods.Get("a/far") != nil ||
			f != (cluster.Freshness{HasNetwork: true, HasPods: true, Synced: true}) {
			t.Errorf("their watch gives %v, and they are %v, with %+v", err, s.OtherPods.ByName(), f)
		}
		s.group.WantOtherPods(true)
		time.Sleep(time.Second)
		if s.want("abc", 2, 0); s.OtherPods.Get("a/far") == nil {
			t.Error("they have not been read again")
		}
	})
}

func TestAWatchThatEndsGoesOnWithNoList(t *testing.T) {
	withServer(t, healthy, func(s *server) {
		s.change(time.Hour, s.endWatches)
		event, _ := json.Marshal(map[string]any{"type": "DELETED", "object": json.RawMessage(nodeJSON("b", 100))})
		s.change(time.Second, func() { _, _ = s.watches[nodes].Write(event) })
		s.want("ac", 1, 0)
		if len(s.Unlisted.List()) != 0 {
			t.Error("a Node that was deleted counts as unlisted")
		}
	})
}

func TestAChangeBetweenTwoWatchesNeedsAListOnlyIfItIsNotShown(t *testing.T) {
	for shown, wantLists := range map[bool]int{true: 1, false: 2} {
		withServer(t, healthy, func(s *server) {
			s.change(time.Second, func() { s.revision, s.nodes["c"] = 110, 110; s.endWatches() })
			s.change(20*time.Second, func() {
				if shown {
					_, _ = fmt.Fprintf(s.watches[nodes], `{"type": "MODIFIED", "object": %s}`, nodeJSON("c", 110))
				}
			})
			s.change(0, func() {
				if s.lists[nodes] != wantLists {
					t.Errorf("shown %t: %d lists", shown, s.lists[nodes])
				}
			})
		})
	}
}

func TestARestoreIsNoticedWithinAMinute(t *testing.T) {
	for name, c := range map[string]struct {
		revision int
		nodes    map[string]int
		names    string
	}{
		"by the revision":                   {50, map[string]int{"a": 10, "b": 20}, "ab"},
		"once the revision has passed ours": {150, map[string]int{"a": 10, "c": 30, "d": 95}, "acd"},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, healthy, func(s *server) {
				s.change(time.Minute, func() { s.revision, s.nodes = c.revision, c.nodes })
				s.want(c.names, 2, 1)
				if len(s.Unlisted.List()) != 1 {
					t.Errorf("unlisted are %v", s.Unlisted.ByName())
				}
			})
		})
	}
}

func TestARestoreDuringAnOutageIsNoticed(t *testing.T) {
	for name, c := range map[string]struct{ revision, ofNewestNode int }{
		"by the revision": {95, 90}, "once the revision has passed ours": {150, 30},
		"by a server that cannot stream": {95, 90},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, healthy, func(s *server) {
				s.change(time.Minute, func() {
					s.old = strings.Contains(name, "cannot stream")
					s.fault = func(*http.Request) (int, error) { return 0, errors.New("no route") }
					s.endWatches()
				})
				// Pods stay out of reach at first, so that a list has to find it out.
				s.change(time.Minute, func() {
					s.revision, s.nodes["c"] = c.revision, c.ofNewestNode
					s.fault = func(r *http.Request) (int, error) {
						return map[string]int{pods: http.StatusServiceUnavailable}[path.Base(r.URL.Path)], nil
					}
				})
				s.change(time.Minute, func() {
					if s.fault = healthy; !strings.Contains(s.log.String(), "gone back") {
						t.Errorf("it has logged:\n%s", &s.log)
					}
				})
				s.change(0, func() {
					if s.lists[otherPods] != 2 {
						t.Errorf("%d lists of Pods", s.lists[otherPods])
					}
				})
			})
		})
	}
}

func TestAnAPIServerThatOutlivesARestoreIsNotWatched(t *testing.T) {
	withServer(t, healthy, func(s *server) {
		s.change(time.Minute, func() { s.revision, s.cached, s.nodes = 50, 100, map[string]int{"a": 10} })
		s.change(time.Minute, func() { s.revision, s.nodes["e"] = 60, 60 })
		if f := s.fresh.Load(); !strings.Contains(f.Problem, "restart every API server") || s.Nodes.Get("e") == nil {
			t.Errorf("the Nodes are %v, with %+v", s.Nodes.ByName(), f)
		}
		s.change(time.Minute, func() { s.cached = 0 })
		s.change(0, func() {
			log := s.log.String()
			if s.fresh.Load().Problem != "" || strings.Count(log, "WARN") != 2 || strings.Count(log, "recovered") != 1 {
				t.Errorf("it has logged:\n%s", log)
			}
		})
	})
}

func TestAWatchThatHasFallenSilentIsReplaced(t *testing.T) {
	withServer(t, healthy, func(s *server) {
		s.change(time.Minute, func() { s.revision, s.nodes["c"], s.nodes["d"] = 120, 110, 120 })
		s.want("abcd", 1, 0)
	})
}

func TestAnOutageIsTimedAndLoggedOnce(t *testing.T) {
	withServer(t, healthy, func(s *server) {
		start := time.Now()
		s.change(time.Hour, func() {
			s.fault = func(*http.Request) (int, error) { return 0, errors.New("no route") }
			s.endWatches()
		})
		if f := s.fresh.Load(); !f.Synced || !f.BehindSince.Equal(start) || !f.PodsBehindSince.Equal(start) ||
			!strings.Contains(f.Problem, "cannot reach") {
			t.Errorf("during the outage: %+v", f)
		}
		s.change(5*time.Second, func() { s.fault = healthy })
		s.want("abc", 1, 1)
	})
}

func TestAListThatTimesOutSaysThatTheAPIIsOutOfReach(t *testing.T) {
	withServer(t, func(*http.Request) (int, error) { return 0, os.ErrDeadlineExceeded }, func(s *server) {
		if f := s.fresh.Load(); !strings.Contains(f.Problem, "cannot reach") || !s.group.Unreachable() {
			t.Errorf("got %+v", f)
		}
	})
}

func TestAMissingDefinitionOfBlocksHoldsUpNothingElse(t *testing.T) {
	withServer(t, func(r *http.Request) (int, error) {
		return map[string]int{"addressblocks": http.StatusNotFound}[path.Base(r.URL.Path)], nil
	}, func(s *server) {
		if f := s.fresh.Load(); !f.Synced || f.BehindSince.IsZero() || !f.PodsBehindSince.IsZero() ||
			!strings.Contains(f.Problem, "apply the whole manifest") {
			t.Errorf("without the definition: %+v", f)
		}
		s.change(3*time.Second, func() { s.fault = healthy })
		s.want("abc", 1, 1)
	})
}
