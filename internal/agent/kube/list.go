package kube

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
)

// A lister gives visit each object as it arrives, so that the whole list is never in memory, and returns the list's version.
type lister func(ctx context.Context, visit func(runtime.Object)) (version string, err error)

var errListStalled = errors.New("the list has stalled")

// list spares etcd, unless the watch cache is in doubt or is behind what the informer has seen.
func (i *informer) list(ctx context.Context) error {
	if i.doubtsCache.Load() {
		return i.listBy(ctx, i.listPages)
	}
	err := i.listBy(ctx, i.listByWatch)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsInternalError(err) { // the server, or its etcd, is too old
		err = i.listBy(ctx, i.listFromCache)
	}
	if apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		err = i.listBy(ctx, i.listPages)
	}
	return err
}

func (i *informer) listBy(ctx context.Context, list lister) (err error) {
	cached := i.cachedVersion(ctx) // first, so that with a sound cache it cannot be later than the list
	add, commit := i.newList()
	var reached position
	wentBack := false
	reached.version, err = list(ctx, func(object runtime.Object) {
		add(object)
		reached.note(object, false)
		wentBack = wentBack || i.position.newest.isUndoneIn(object)
	})
	if i.emptyIfUndefined && apierrors.IsNotFound(err) {
		_, commit = i.newList()
		commit()
		i.group.listed(&i.state)
	}
	if err != nil {
		return err
	}
	wentBack = wentBack || isBefore(reached.version, i.position.version)
	commit()
	i.position, i.awaited = reached, nil
	i.group.listed(&i.state)
	switch {
	case isBefore(reached.version, cached): // a watch would replay the changes that the restore has undone
		return errStaleCache
	case cached != "":
		i.doubtsCache.Store(false)
	case wentBack:
		return errRestored
	}
	return nil
}

// whileMoving returns a context that ends unless moved is called at least once in each pageTimeout.
func whileMoving(parent context.Context) (ctx context.Context, moved, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(pageTimeout, func() { cancel(errListStalled) })
	return ctx, func() { timer.Reset(pageTimeout) }, func() { timer.Stop(); cancel(nil) }
}

// listByWatch takes a streaming list, which is as fresh as etcd, and comes from the watch cache.
func (i *informer) listByWatch(ctx context.Context, visit func(runtime.Object)) (version string, err error) {
	ctx, moved, stop := whileMoving(ctx)
	defer stop()
	var failure error
	events, err := i.request(metav1.ListOptions{
		Watch: true, AllowWatchBookmarks: true, FieldSelector: i.fieldSelector,
		SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}).MaxRetries(0).Watch(notingFailure(ctx, &failure))
	if err = cmp.Or(err, failure); err != nil {
		return "", err
	}
	defer events.Stop()
	for {
		var event apiwatch.Event
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case event = <-events.ResultChan():
			moved()
		}
		switch event.Type {
		case apiwatch.Added:
			visit(event.Object)
		case apiwatch.Error:
			return "", apierrors.FromObject(event.Object)
		case "":
			return "", fmt.Errorf("the list broke off: %w", io.ErrUnexpectedEOF)
		default:
			if end := event.Object.(metav1.Object); end.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
				return end.GetResourceVersion(), nil
			}
			return "", apierrors.NewBadRequest("a watch that ignores sendInitialEvents")
		}
	}
}

// listFromCache asks for one answer, since a server that cannot stream would read pages from etcd.
func (i *informer) listFromCache(ctx context.Context, visit func(runtime.Object)) (version string, err error) {
	options := metav1.ListOptions{FieldSelector: i.fieldSelector, ResourceVersion: "0"}
	if i.position.version != "" {
		options.ResourceVersion, options.ResourceVersionMatch = i.position.version, metav1.ResourceVersionMatchNotOlderThan
	}
	ctx, moved, stop := whileMoving(ctx)
	defer stop()
	body, err := i.request(options).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer body.Close()
	return readList(bufio.NewReaderSize(body, 64<<10), i.newObject, func(object runtime.Object) { moved(); visit(object) })
}

// listPages reads etcd.
func (i *informer) listPages(ctx context.Context, visit func(runtime.Object)) (version string, err error) {
	for options := (metav1.ListOptions{Limit: pageSize, FieldSelector: i.fieldSelector}); ; {
		page, err := i.page(ctx, options)
		if err == nil {
			err = meta.EachListItem(page, func(object runtime.Object) error { visit(object); return nil })
		}
		if err != nil {
			return "", err
		}
		if options.Continue = page.(metav1.ListInterface).GetContinue(); options.Continue == "" {
			return page.(metav1.ListInterface).GetResourceVersion(), nil
		}
	}
}

// page asks again for a page that fails, since a long list would never end if each failure started it over.
func (i *informer) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	const maxAttempts = 10
	for attempt := 1; ; attempt++ {
		page, err := i.request(options).Timeout(pageTimeout).Do(ctx).Get()
		if err == nil && attempt > 1 {
			i.group.answered(&i.state)
		}
		if err == nil || options.Continue == "" || isExpired(err) || ctx.Err() != nil || attempt == maxAttempts {
			return page, err
		}
		i.group.fail(&i.state, err)
		pause(ctx)
	}
}
