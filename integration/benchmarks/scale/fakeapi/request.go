//go:build e2e

package fakeapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// A request is what a URL asks for.
type request struct {
	verb, resource string
	types.NamespacedName
	metav1.ListOptions
	selector fields.Selector
}

// The verbs that are not HTTP's. A stream is a watch that starts with all objects, and a bookmark after them.
const verbList, verbWatch, verbStream = "LIST", "WATCH", "STREAM"

func parseRequest(method string, u *url.URL) (q request, err error) {
	path, groupParts := strings.Split(strings.Trim(u.Path, "/"), "/"), 3 // apis/GROUP/VERSION
	if path[0] == "api" {
		groupParts--
	}
	path = path[min(groupParts, len(path)):]
	if len(path) > 2 && path[0] == "namespaces" {
		q.Namespace, path = path[1], path[2:]
	}
	path = append(path, "", "")
	q.verb, q.resource, q.Name = method, cmp.Or(path[0], u.Path), path[1]
	if err := metav1.Convert_url_Values_To_v1_ListOptions(new(u.Query()), &q.ListOptions, nil); err != nil {
		return q, fmt.Errorf("read the query: %w", err)
	}
	switch {
	case q.Watch && q.SendInitialEvents != nil && *q.SendInitialEvents:
		q.verb = verbStream
	case q.Watch:
		q.verb = verbWatch
	case method == http.MethodGet && q.Name == "":
		q.verb = verbList
	}
	if q.selector, err = fields.ParseSelector(q.FieldSelector); err != nil {
		return q, fmt.Errorf("read the field selector: %w", err)
	}
	return q, q.validate()
}

// validate refuses what a real server would, and what this one would get wrong.
func (q request) validate() error {
	switch {
	case q.verb == verbStream && (q.ResourceVersionMatch != metav1.ResourceVersionMatchNotOlderThan || !q.AllowWatchBookmarks):
		return errors.New("sendInitialEvents needs resourceVersionMatch=NotOlderThan and allowWatchBookmarks")
	case q.verb == verbList && q.ResourceVersionMatch != "" && q.ResourceVersion == "":
		return errors.New("resourceVersionMatch needs a resourceVersion")
	case q.LabelSelector != "":
		return errors.New("the fake API server has no label selectors")
	}
	for _, term := range q.selector.Requirements() {
		if !(&entry{}).Has(term.Field) {
			return fmt.Errorf("the fake API server cannot select by %s", term.Field)
		}
	}
	return nil
}

func (q request) selects(e *entry) bool {
	return e != nil && (q.Namespace == "" || q.Namespace == e.Namespace) && q.selector.Matches(e)
}

func (e *entry) field(name string) (value string, known bool) {
	switch name {
	case "metadata.name":
		return e.Name, true
	case "spec.nodeName":
		return e.node, true
	case "status.phase":
		return e.phase, true
	}
	return "", false
}

// Has implements [fields.Fields].
func (e *entry) Has(name string) bool {
	_, known := e.field(name)
	return known
}

// Get implements [fields.Fields].
func (e *entry) Get(name string) string {
	value, _ := e.field(name)
	return value
}

// A Source is where a real API server would get its answer.
type Source string

// The sources. They are those of a server that has neither consistent lists nor pages from its cache, which is the worst case.
const (
	Nowhere  Source = "refused"
	Cache    Source = "watch cache"
	Revision Source = "watch cache, and etcd for its revision"
	Etcd     Source = "etcd"
)

func (q request) source() Source {
	version := q.ResourceVersion
	switch q.verb {
	case verbStream:
		if version == "" {
			return Revision
		}
		return Cache
	case verbList, verbWatch, http.MethodGet:
		paged := q.Continue != "" || (q.Limit > 0 && version != "0")
		if version != "" && !paged && q.ResourceVersionMatch != metav1.ResourceVersionMatchExact {
			return Cache
		}
	}
	return Etcd
}

// String leaves out what differs between requests that cost the same.
func (q request) String() string {
	text := q.verb + " " + q.resource
	for _, term := range q.selector.Requirements() {
		switch term.Field {
		case "metadata.name":
			text += " by name"
		case "spec.nodeName":
			text += " " + term.Field + string(term.Operator) + term.Value
		}
	}
	return text
}
