package status

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

const (
	maxRequestSize   = 1 << 20
	acceptRetryDelay = 100 * time.Millisecond
	// socketCheckInterval is long because each check wakes an idle agent.
	socketCheckInterval = 3 * reconcile.Tick
)

func listenOnSocket(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // by then the path may be the next agent's
	// Restrict the directory too: the kubelet creates it world-readable.
	return listener, errors.Join(os.Chmod(path, 0o600), os.Chmod(filepath.Dir(path), 0o700))
}

// keepSocket listens at once, and again whenever something deletes the socket. The agent's work does not depend on it.
func (r *Reporter) keepSocket(path string) Server {
	failing := false
	listen := func() net.Listener {
		listener, err := listenOnSocket(path)
		if listener == nil && !failing {
			slog.Warn("the weave tool cannot query this agent until the directory of its socket can be written", "error", err)
		} else if listener != nil && failing {
			slog.Info("recovered", "task", "socket")
		}
		failing = listener == nil
		return listener
	}
	listener := listen()
	return func(ctx context.Context) error {
		for ; ; listener = listen() {
			serving, stop := context.WithCancel(ctx)
			if listener != nil {
				go func(listener net.Listener) { _ = r.socketServer(listener)(serving) }(listener) // it never fails
			}
			lost := awaitLoss(ctx, path, listener != nil)
			stop()
			if !lost {
				return nil
			}
		}
	}
}

// awaitLoss returns true at the first check that finds no socket of ours, and false once ctx is done.
func awaitLoss(ctx context.Context, path string, listening bool) bool {
	for ticks := time.Tick(socketCheckInterval); ; {
		select {
		case <-ctx.Done():
			return false
		case <-ticks:
		}
		if _, err := os.Lstat(path); err != nil || !listening {
			return true
		}
	}
}

func (r *Reporter) socketServer(listener net.Listener) Server {
	return func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		for {
			switch conn, err := listener.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return nil
			case err != nil: // out of file descriptors or memory, which passes
				time.Sleep(acceptRetryDelay)
			default:
				go func() { _ = r.serveConn(conn) }() // the client notices, and the agent has nothing to repair
			}
		}
	}
}

func (r *Reporter) serveConn(conn net.Conn) error {
	defer func() {
		if cause := recover(); cause != nil { // a question must not stop the agent
			slog.Error("panic while answering on the socket", "cause", cause, "stack", string(debug.Stack()))
		}
		_ = conn.Close()
	}()
	if err := conn.SetDeadline(time.Now().Add(api.Timeout)); err != nil {
		return err
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxRequestSize))
	if first, err := reader.Peek(1); err != nil {
		return err
	} else if 'A' <= first[0] && first[0] <= 'Z' { // an HTTP method, which cannot start JSON
		return r.serveHTTPRequest(reader, conn)
	}
	var request api.Request
	if err := json.NewDecoder(reader).Decode(&request); err != nil {
		return json.NewEncoder(conn).Encode(api.Response{Error: "read the request: " + err.Error(), BadRequest: true})
	}
	return json.NewEncoder(conn).Encode(r.answer(request))
}

// serveHTTPRequest answers GET /report and GET /explain, which is how curl and the tools of earlier releases ask.
func (r *Reporter) serveHTTPRequest(from *bufio.Reader, to io.Writer) error {
	request, err := http.ReadRequest(from)
	if err != nil {
		return err
	}
	ask, query := strings.TrimPrefix(request.URL.Path, "/"), request.URL.Query()
	answer := r.answer(api.Request{Ask: ask, From: query.Get("from"), To: query.Get("to"), Port: query.Get("port")})
	response := &http.Response{ProtoMajor: 1, Request: request, Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}}}
	body := []byte(answer.Error)
	switch {
	case ask != api.AskReport && ask != api.AskExplain:
		response.StatusCode = http.StatusNotFound
	case request.Method != http.MethodGet && request.Method != http.MethodHead:
		response.StatusCode = http.StatusMethodNotAllowed
	case answer.BadRequest:
		response.StatusCode = http.StatusBadRequest
	case answer.Error != "":
		response.StatusCode = http.StatusServiceUnavailable
	default:
		response.StatusCode = http.StatusOK
		response.Header.Set("Content-Type", "application/json")
		body, err = json.Marshal(answer.Result)
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(append(body, '\n'))), int64(len(body)+1)
	return errors.Join(err, response.Write(to))
}
