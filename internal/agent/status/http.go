package status

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// A Server runs until ctx is done, or until it fails.
type Server = func(ctx context.Context) error

// Listen opens the HTTP addresses. All that is served is read-only,
// and pods' names are served only on the socket, which only root can open.
func Listen(c config.Config, r *Reporter) (servers []Server, err error) {
	status, metrics := r.handlers()
	listening := map[string]bool{}
	for _, s := range []struct {
		variable, address string
		handler           http.Handler
	}{
		{"WEAVE_HTTP_ADDR", c.HTTPAddr, status}, {"WEAVE_STATUS_ADDR", c.StatusAddr, status},
		{"WEAVE_METRICS_ADDR", c.MetricsAddr, metrics},
	} {
		if s.address == "" || listening[s.address] {
			continue
		}
		listener, err := net.Listen("tcp", s.address)
		if err != nil {
			return nil, fmt.Errorf("%w; stop the program that has that port, or change %s", err, s.variable)
		}
		listening[s.address] = true
		servers = append(servers, httpServer(listener, s.handler))
	}
	return servers, nil
}

// OpenSocket must come after Listen: binding the ports has shown that no other agent is running.
func (r *Reporter) OpenSocket() Server { return r.keepSocket(api.Socket) }

func httpServer(listener net.Listener, handler http.Handler) Server {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	return func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = server.Close() })
		if err := server.Serve(listener); ctx.Err() == nil {
			return err
		}
		return nil
	}
}

func (r *Reporter) handlers() (status, metrics *http.ServeMux) {
	status, metrics = http.NewServeMux(), http.NewServeMux()
	metrics.Handle("GET /metrics", r.metricsHandler())
	status.Handle("/metrics", metrics)
	status.HandleFunc("GET /status", r.serveStatus)
	status.HandleFunc("GET /status/{topic}", r.serveStatus)
	status.HandleFunc("GET /healthz", r.serveHealth)
	return status, metrics
}

func (r *Reporter) serveStatus(w http.ResponseWriter, request *http.Request) {
	report := r.report()
	report.Policy.Held, report.Policy.Refused = nil, nil // they name pods and policies
	lines, known := report.Topic(request.PathValue("topic"))
	if !known {
		http.NotFound(w, request)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !report.Ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, strings.Join(append(lines, ""), "\n")) // it fails only if the client has gone
}

// serveHealth is the liveness probe, so it ignores the API server and all else that a restart would not repair.
func (r *Reporter) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if slices.ContainsFunc(r.Loops, func(l *reconcile.Loop) bool { return l.Status().Stuck() }) {
		http.Error(w, "a task is stuck", http.StatusInternalServerError)
	}
}
