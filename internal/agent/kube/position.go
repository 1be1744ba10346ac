package kube

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// pollInterval lets an agent notice a restore of etcd, and read everything again, within a minute.
const pollInterval = 30 * time.Second

// staleCacheDelay is the time between lists for as long as no watch can be trusted.
const staleCacheDelay = 15 * time.Second

// deliveryTimeout is how long a watch may take to show a change that the API is known to have.
const deliveryTimeout = 15 * time.Second

var (
	errRestored   = errors.New("the API's revision has gone back")
	errStaleCache = errors.New("etcd has been restored, but an API server still serves watches from before that; " +
		"restart every API server")
	errMissedChange = errors.New("the watch has missed a change")
)

// A position is how far an informer has read. It includes the newest change that it has seen, which a restore would undo.
type position struct {
	version string
	newest  change
}

type change struct {
	namespace, name, version string
	deleted                  bool
}

func (c change) isOf(object runtime.Object) bool {
	m := object.(metav1.Object)
	return m.GetName() == c.name && m.GetNamespace() == c.namespace
}

func (c change) isUndoneIn(object runtime.Object) bool {
	return c.isOf(object) && isBefore(object.(metav1.Object).GetResourceVersion(), c.version)
}

func (p *position) note(object runtime.Object, deleted bool) {
	if m := object.(metav1.Object); !isBefore(m.GetResourceVersion(), p.newest.version) {
		p.newest = change{m.GetNamespace(), m.GetName(), m.GetResourceVersion(), deleted}
	}
}

// isBefore is false if either version is not a number.
func isBefore(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

// compare holds the position against the API's version now, and that of the newest change's object, which is "" if there is none.
// overtaken means that the object has changed since, which the watch should show in a moment.
func (p position) compare(apiVersion, objectVersion string) (overtaken bool, err error) {
	if isBefore(apiVersion, p.version) || isBefore(objectVersion, p.newest.version) {
		return false, errRestored
	}
	return objectVersion != p.newest.version && !p.newest.deleted, nil
}

// verify asks the API for the object of the newest change. It takes a list, since the agent may not get most kinds.
func (i *informer) verify(ctx context.Context) error {
	newest := i.position.newest
	options := metav1.ListOptions{Limit: 1, FieldSelector: fields.OneTermEqualSelector("metadata.name", newest.name).String()}
	list, err := i.request(options).NamespaceIfScoped(newest.namespace, newest.namespace != "").Timeout(requestTimeout).Do(ctx).Get()
	if err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	version := ""
	for _, item := range items {
		if version = item.(metav1.Object).GetResourceVersion(); item.(metav1.Object).GetName() != newest.name {
			version = newest.version // a proxy has dropped the selector, so only the list's own version tells anything
		}
	}
	overtaken, err := i.position.compare(list.(metav1.ListInterface).GetResourceVersion(), version)
	if overtaken && i.awaited == nil {
		i.awaited = &newest
	}
	return err
}

// cachedVersion returns how far the API server's watch cache has come, if that is in doubt and the API answers, and otherwise "".
func (i *informer) cachedVersion(ctx context.Context) string {
	if !i.doubtsCache.Load() {
		return ""
	}
	nothing := metav1.ListOptions{ResourceVersion: "0", FieldSelector: fields.OneTermEqualSelector("metadata.name", "").String()}
	list, err := i.request(nothing).Timeout(requestTimeout).Do(ctx).Get()
	if err != nil {
		return ""
	}
	return list.(metav1.ListInterface).GetResourceVersion()
}

// nextPoll returns nil if the informer has nothing to check.
func (i *informer) nextPoll() <-chan time.Time {
	switch {
	case i.awaited != nil:
		return time.After(deliveryTimeout)
	case i.polls:
		return time.After(pollInterval)
	}
	return nil
}

// poll fails only if the informer must list again. A check that gets no answer leaves the watch open.
func (i *informer) poll(ctx context.Context) (next <-chan time.Time, err error) {
	if i.awaited != nil {
		return nil, errMissedChange
	} else if !i.polls {
		return nil, nil
	}
	switch err := i.verify(ctx); {
	case errors.Is(err, errRestored) || ctx.Err() != nil:
		return nil, err
	case err != nil:
		i.group.fail(&i.state, err)
		return time.After(retryDelay * 5), nil
	}
	i.group.catchUp(&i.state)
	return i.nextPoll(), nil
}
