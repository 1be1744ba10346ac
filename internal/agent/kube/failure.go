package kube

import (
	"context"
	"net/http"
	"net/url"
)

// Client-go answers a watch that times out, or is cut off, with one that is empty. These keep the cause.

type failureKey struct{}

// notingFailure returns a context whose requests set failure if they get no answer.
func notingFailure(ctx context.Context, failure *error) context.Context {
	return context.WithValue(ctx, failureKey{}, failure)
}

type failureNoter struct{ http.RoundTripper }

func (n failureNoter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := n.RoundTripper.RoundTrip(r)
	if failure, isWanted := r.Context().Value(failureKey{}).(*error); isWanted {
		if *failure = nil; err != nil {
			*failure = &url.Error{Op: "Get", URL: r.URL.Path, Err: err}
		}
	}
	return response, err
}
