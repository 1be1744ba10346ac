package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"weave-cni/internal/api"
)

// serve only ever answers GET, and changes nothing. Pods' names are for the socket alone, which only root can open.
func (a *agent) serve(failed chan<- error) error {
	metrics, status, private := http.NewServeMux(), http.NewServeMux(), http.NewServeMux()
	metrics.Handle("GET /metrics", a.metricsHandler())
	status.Handle("/metrics", metrics)
	status.HandleFunc("GET /status", a.serveStatus)
	status.HandleFunc("GET /status/{topic}", a.serveStatus)
	status.HandleFunc("GET /healthz", a.serveHealth)
	private.HandleFunc("GET /report", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, a.report()) })
	private.HandleFunc("GET /explain", a.serveExplanation)

	listen := func(listener net.Listener, handler http.Handler) {
		server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
		go func() { failed <- server.Serve(listener) }()
	}
	taken := map[string]bool{"": true}
	for _, s := range []struct {
		variable, address string
		handler           http.Handler
	}{{"WEAVE_HTTP_ADDR", a.HTTPAddr, status}, {"WEAVE_STATUS_ADDR", a.StatusAddr, status}, {"WEAVE_METRICS_ADDR", a.MetricsAddr, metrics}} {
		if taken[s.address] {
			continue
		}
		listener, err := net.Listen("tcp", s.address)
		if err != nil {
			return fmt.Errorf("%w; stop the program that has that port, or change %s", err, s.variable)
		}
		taken[s.address] = true
		listen(listener, s.handler)
	}
	// Last: having the ports shows that no other agent is using the socket.
	listener, err := listenPrivately()
	if err != nil {
		return fmt.Errorf("listen at %s: %w", api.Socket, err)
	}
	listen(listener, private)
	return nil
}

func listenPrivately() (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(api.Socket), 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(api.Socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", api.Socket)
	if err != nil {
		return nil, err
	}
	// The kubelet makes the directory open to all.
	return listener, errors.Join(os.Chmod(api.Socket, 0o600), os.Chmod(filepath.Dir(api.Socket), 0o700))
}

func (a *agent) serveStatus(w http.ResponseWriter, request *http.Request) {
	r := a.report()
	r.Policy.Held = nil
	lines, known := r.Topic(request.PathValue("topic"))
	if !known {
		http.NotFound(w, request)
		return
	}
	if w.Header().Set("Content-Type", "text/plain; charset=utf-8"); !r.Ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, strings.Join(append(lines, ""), "\n")) // the client has gone
}

// serveHealth does not depend on the API, or on anything else that a restart would not mend.
func (a *agent) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if a.tasks.stuck() {
		http.Error(w, "a task is stuck", http.StatusInternalServerError)
	}
}

func (a *agent) serveExplanation(w http.ResponseWriter, request *http.Request) {
	if complete, problem := a.cache.State(); !complete {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
	} else if e, err := a.explain(request.FormValue("from"), request.FormValue("to"), request.FormValue("port")); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else {
		writeJSON(w, e)
	}
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // the client has gone
}
