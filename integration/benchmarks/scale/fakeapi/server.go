//go:build e2e

package fakeapi

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Server is safe for concurrent use.
type Server struct {
	*store
	meter
	// RefuseStreams makes it answer sendInitialEvents as a server does whose WatchList feature is off.
	RefuseStreams atomic.Bool
	http          *httptest.Server
}

// Start serves an empty cluster.
func Start(listener net.Listener) *Server {
	s := &Server{store: newStore(), meter: meter{counters: map[Kind]*counter{}}}
	s.http = &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(s.serve)}, EnableHTTP2: true}
	s.http.StartTLS()
	return s
}

// Close ends all watches too.
func (s *Server) Close() {
	s.http.CloseClientConnections()
	s.http.Close()
}

func (s *Server) serve(w http.ResponseWriter, raw *http.Request) {
	q, err := parseRequest(raw.Method, raw.URL)
	r := s.resources[q.resource]
	switch {
	case err != nil:
	case r == nil:
		err = apierrors.NewNotFound(schema.GroupResource{Resource: q.resource}, q.Name)
	case q.verb == verbStream && s.RefuseStreams.Load():
		err = errors.New("sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled")
	}
	if err != nil {
		s.count(Kind{q.verb + " " + q.resource, Nowhere}, q.Watch)
		writeError(w, err)
		return
	}
	out := newResponse(w, s.count(Kind{q.String(), q.source()}, q.Watch))
	w.Header().Set("Content-Type", r.contentType())
	switch q.verb {
	case verbList:
		s.list(out, q, r)
	case verbWatch, verbStream:
		s.watch(raw.Context(), out, q, r)
	default:
		e, err := s.one(q, r, raw)
		if err != nil {
			writeError(w, err)
			return
		}
		_, _ = out.Write(r.whole(e))
	}
	out.flush()
}

// writeError answers 422, unless the error has a status.
func writeError(w http.ResponseWriter, err error) {
	status := metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid, Message: err.Error(),
	}
	if known, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status = known.ErrStatus
	}
	status.APIVersion, status.Kind = "v1", "Status"
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(int(status.Code))
	_, _ = w.Write(must(json.Marshal(status)))
}

// A response counts its bytes, and sends them in large writes, so that the server leaves the processors to the agent.
type response struct {
	to     http.ResponseWriter
	buffer *bufio.Writer
	sent   *atomic.Int64
}

func newResponse(w http.ResponseWriter, sent *atomic.Int64) *response {
	return &response{w, bufio.NewWriterSize(w, 256<<10), sent}
}

func (r *response) Write(data []byte) (int, error) {
	r.sent.Add(int64(len(data)))
	return r.buffer.Write(data)
}

func (r *response) flush() {
	_ = r.buffer.Flush() // it fails once the client has gone
	r.to.(http.Flusher).Flush()
}
