package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// failures are the errors of each informer's last request. They are safe for concurrent use.
type failures struct {
	host   string
	mutex  sync.Mutex
	latest map[string]error // by resource
}

func (f *failures) of(resource string) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.latest[resource]
}

// record logs a failure only if no informer has one of the same kind already, and logs when the last one ends.
func (f *failures) record(ctx context.Context, resource string, err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	switch {
	case ctx.Err() != nil:
		return
	case err == nil || apierrors.IsResourceExpired(err):
		if len(f.latest) == 1 && f.latest[resource] != nil {
			slog.Info("recovered", "task", "api")
		}
		delete(f.latest, resource)
		return
	case isRefusal(err):
		err = fmt.Errorf("cannot watch %s: %w; apply the whole manifest, with its RBAC and its CustomResourceDefinitions", resource, err)
	default:
		err = fmt.Errorf("cannot reach the Kubernetes API at %s: %w; if that is its Service address, check kube-proxy on this node",
			f.host, err)
	}
	known := false
	for _, other := range f.latest {
		known = known || isRefusal(other) == isRefusal(err)
	}
	if !known {
		slog.Warn(err.Error())
	}
	if f.latest == nil {
		f.latest = map[string]error{}
	}
	f.latest[resource] = err
}

func isRefusal(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

// isUnanswered reports whether a request failed before the API server answered it.
func isUnanswered(err error) bool {
	_, inTransport := errors.AsType[*url.Error](err)
	return inTransport
}
