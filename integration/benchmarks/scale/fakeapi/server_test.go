//go:build e2e

package fakeapi

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	clientv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"weave-cni/internal/api/crd"
)

func start(t *testing.T) (*Server, *rest.Config) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s := Start(listener)
	t.Cleanup(s.Close)
	return s, &rest.Config{Host: "https://" + listener.Addr().String(), TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

func putPod(s *Server, name, node string, phase corev1.PodPhase) {
	meta := metav1.ObjectMeta{Namespace: "default", Name: name}
	s.Put("pods", &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{Phase: phase}})
}

func streaming(selector string) metav1.ListOptions {
	return metav1.ListOptions{
		FieldSelector: selector, SendInitialEvents: new(true), AllowWatchBookmarks: true,
		ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}
}

// wantEvents takes each event's type, name and revision.
func wantEvents(t *testing.T, w watch.Interface, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		select {
		case event := <-w.ResultChan():
			object, ok := event.Object.(metav1.Object)
			if !ok {
				t.Fatalf("got %v, want %s", event, want)
			}
			name := object.GetName() + object.GetAnnotations()[metav1.InitialEventsAnnotationKey]
			if got := fmt.Sprint(event.Type, " ", name, " ", object.GetResourceVersion()); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("got nothing, want %s", want)
		}
	}
}

func TestAStreamFollowsPodsIntoAndOutOfItsSelector(t *testing.T) {
	s, config := start(t)
	putPod(s, "local", "self", corev1.PodRunning)
	putPod(s, "new", "", corev1.PodPending)
	pods := clientv1.NewForConfigOrDie(config).Pods("")
	own := must(pods.Watch(t.Context(), streaming("spec.nodeName=self,status.phase!=Failed")))
	others := must(pods.Watch(t.Context(), streaming("spec.nodeName!=self")))
	wantEvents(t, own, "ADDED local 2", "BOOKMARK true 3")
	wantEvents(t, others, "ADDED new 3", "BOOKMARK true 3")
	putPod(s, "new", "self", corev1.PodPending)
	putPod(s, "new", "self", corev1.PodRunning)
	putPod(s, "local", "self", corev1.PodFailed)
	putPod(s, "far", "other", corev1.PodRunning)
	wantEvents(t, own, "ADDED new 4", "MODIFIED new 5", "DELETED local 6")
	wantEvents(t, others, "DELETED new 4", "ADDED far 7")
}

func TestWithoutStreamsPodsAreListed(t *testing.T) {
	s, config := start(t)
	s.RefuseStreams.Store(true)
	for _, name := range []string{"a", "b", "c"} {
		putPod(s, name, "other", corev1.PodRunning)
	}
	pods := clientv1.NewForConfigOrDie(config).Pods("")
	if _, err := pods.Watch(t.Context(), streaming("")); !apierrors.IsInvalid(err) {
		t.Fatalf("a stream got %v, want 422", err)
	}
	list := func(options metav1.ListOptions, want ...string) (next string) {
		t.Helper()
		var got []string
		page := must(pods.List(t.Context(), options))
		for _, p := range page.Items {
			got = append(got, p.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v gave %v, want %v", &options, got, want)
		}
		return page.Continue
	}
	list(metav1.ListOptions{ResourceVersion: "1", ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}, "a", "b", "c")
	list(metav1.ListOptions{Limit: 2, Continue: list(metav1.ListOptions{Limit: 2}, "a", "b")}, "c")
	list(metav1.ListOptions{Limit: 1, FieldSelector: "metadata.name=b"}, "b")
}

func TestCustomResourcesAreWrittenAndStreamed(t *testing.T) {
	_, config := start(t)
	reports := dynamic.NewForConfigOrDie(config).Resource(crd.GroupVersion.WithResource(crd.AddressReports))
	events := must(reports.Watch(t.Context(), streaming("")))
	wantEvents(t, events, "BOOKMARK true 1")
	report := &unstructured.Unstructured{}
	report.SetGroupVersionKind(kinds[crd.AddressReports])
	report.SetName("self")
	must(reports.Create(t.Context(), report, metav1.CreateOptions{}))
	if _, err := reports.Create(t.Context(), report, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		t.Errorf("creating it again got %v", err)
	}
	must(reports.Patch(t.Context(), "self", types.ApplyPatchType, must(report.MarshalJSON()), metav1.PatchOptions{}))
	if err := reports.Delete(t.Context(), "self", metav1.DeleteOptions{}); err != nil {
		t.Error(err)
	}
	wantEvents(t, events, "ADDED self 2", "MODIFIED self 3", "DELETED self 4")
}

func TestEventsAreRecorded(t *testing.T) {
	s, config := start(t)
	event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{GenerateName: "weave-net-"}, Reason: "Why", Message: "what"}
	for range 2 {
		must(clientv1.NewForConfigOrDie(config).Events("default").Create(t.Context(), event, metav1.CreateOptions{}))
	}
	if got := s.Events(); !slices.Equal(got, []string{"Why: what", "Why: what"}) {
		t.Errorf("got %q", got)
	}
}

func TestOnlyReadsThatTakeAnOlderStateSpareEtcd(t *testing.T) {
	const stream = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	for query, want := range map[string]Source{
		"":                             Etcd,
		"/self":                        Etcd,
		"?limit=500":                   Etcd,
		"?limit=500&resourceVersion=7": Etcd,
		"?limit=500&resourceVersion=0": Cache,
		"?resourceVersion=7&resourceVersionMatch=Exact":        Etcd,
		"?resourceVersion=7&resourceVersionMatch=NotOlderThan": Cache,
		"?watch=true&resourceVersion=7":                        Cache,
		stream:                                                 Revision,
		stream + "&resourceVersion=7":                          Cache,
	} {
		if got := must(parseRequest("GET", must(url.Parse("/api/v1/nodes"+query)))).source(); got != want {
			t.Errorf("%q is answered from %s, want %s", query, got, want)
		}
	}
}
