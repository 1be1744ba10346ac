package kube

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	pageSize = 500
	// retryDelay does not grow, so that a node is back within seconds of the API, or of kube-proxy.
	retryDelay = time.Second
	// watchTimeout, and up to as much again, is when the API server ends a watch. The next goes on from there.
	watchTimeout = 5 * time.Minute
)

// An informer follows one resource: it lists, and then watches until it has cause to doubt what it knows.
type informer struct {
	state
	group            *Informers
	client           *rest.RESTClient
	namespace        string // "" for all
	fieldSelector    string
	polls            bool // it checks at intervals, for all informers, that the API has neither gone back nor fallen silent
	resumes          bool // its list is too long to repeat after each break, so it goes on if the newest change that it saw is still there
	emptyIfUndefined bool // a missing CustomResourceDefinition has no objects, and must not keep the controllers from starting

	set, delete func(runtime.Object)
	newObject   func() runtime.Object
	newList     func() (add func(runtime.Object), commit func())

	position position
	awaited  *change // the API has a later change to this object, which the watch has yet to show
	// doubtsCache is set after a restore, until the API server's watch cache is known not to be from before it.
	doubtsCache atomic.Bool
	stop        atomic.Pointer[context.CancelFunc] // makes it start over with a list
}

func keyOf(object runtime.Object) string {
	return cache.MetaObjectToName(object.(metav1.Object)).String()
}

// run lists again after a break in contact, unless the informer resumes: etcd may have been restored, and have passed our revision since.
func (i *informer) run(ctx context.Context) {
	for ctx.Err() == nil {
		attempt, stop := context.WithCancel(ctx)
		i.stop.Store(&stop)
		err := i.list(attempt)
		if err == nil {
			err = i.follow(attempt)
		}
		i.noteBreak(attempt, err)
		if errors.Is(err, errRestored) {
			i.group.restored(i)
		}
		stop()
		if errors.Is(err, errStaleCache) {
			sleep(ctx, staleCacheDelay)
		}
		pause(ctx)
	}
}

func (i *informer) noteBreak(ctx context.Context, err error) {
	if ctx.Err() != nil || isExpired(err) || errors.Is(err, errRestored) || errors.Is(err, errMissedChange) {
		i.group.fallBehind(&i.state)
	} else {
		i.group.fail(&i.state, err)
	}
}

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

func isTransient(err error) bool {
	return isUnanswered(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsTimeout(err)
}

func (i *informer) request(options metav1.ListOptions) *rest.Request {
	return i.client.Get().NamespaceIfScoped(i.namespace, i.namespace != "").Resource(i.resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// follow returns once the informer must list again.
func (i *informer) follow(ctx context.Context) error {
	for resumed := false; ; resumed = true {
		var err error
		if resumed {
			err = i.verify(ctx)
		}
		started := time.Now()
		if err == nil {
			err = i.watch(ctx)
		}
		switch {
		case apierrors.IsTooManyRequests(err), i.resumes && isTransient(err) && ctx.Err() == nil:
			i.group.fail(&i.state, err)
			pause(ctx)
		case err != nil:
			return err
		case time.Since(started) < retryDelay:
			pause(ctx)
		}
	}
}

// watch returns nil if the watch ends with no error, as it also does when the connection breaks.
func (i *informer) watch(ctx context.Context) error {
	events, err := i.request(metav1.ListOptions{
		Watch: true, AllowWatchBookmarks: true, FieldSelector: i.fieldSelector, ResourceVersion: i.position.version,
		TimeoutSeconds: new(int64(wait.Jitter(watchTimeout, 1).Seconds())),
	}).Watch(ctx)
	if err != nil {
		return err
	}
	defer events.Stop()
	i.group.catchUp(&i.state)
	for due := i.nextPoll(); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
			due, err = i.poll(ctx)
		case event, open := <-events.ResultChan():
			if !open {
				return nil
			}
			err = i.apply(event)
		}
		if err != nil {
			return err
		}
	}
}

func (i *informer) apply(event apiwatch.Event) error {
	switch event.Type {
	case apiwatch.Error:
		return apierrors.FromObject(event.Object)
	case apiwatch.Added, apiwatch.Modified:
		i.set(event.Object)
		i.position.note(event.Object, false)
	case apiwatch.Deleted:
		i.delete(event.Object)
		i.position.note(event.Object, true)
	}
	if i.awaited != nil && i.awaited.isOf(event.Object) {
		i.awaited = nil
	}
	i.position.version = event.Object.(metav1.Object).GetResourceVersion()
	return nil
}

func pause(ctx context.Context) { sleep(ctx, wait.Jitter(retryDelay, 1)) }

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}
