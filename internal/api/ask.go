package api

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/node/settings"
)

// Socket is where the agent answers root, wherever its HTTP addresses are.
const Socket = settings.DefaultDataDir + "/agent.sock"

const patience = 20 * time.Second

// ErrNoAgent is returned, wrapped, if none answers.
var ErrNoAgent = errors.New("no agent is running on this node")

// A BadQuestion names a pod or a port that the agent does not know.
type BadQuestion string

func (q BadQuestion) Error() string { return string(q) }

// Fetch asks the node's agent for its report.
func Fetch() (r Report, err error) {
	err = get("/report", &r)
	return r, err
}

// Explain asks it about a connection.
func Explain(from, to, port string) (e Explanation, err error) {
	err = get("/explain?from="+escape(from)+"&to="+escape(to)+"&port="+escape(port), &e)
	return e, err
}

func escape(text string) (escaped string) {
	for _, b := range []byte(text) {
		escaped += "%" + hex.EncodeToString([]byte{b})
	}
	return escaped
}

// get speaks HTTP/1.0 by hand, because linking net/http would slow the start of every ADD.
func get(target string, into any) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	conn := os.NewFile(uintptr(fd), Socket)
	defer conn.Close()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: Socket}); errors.Is(err, unix.EACCES) {
		return errors.New("this needs root; run it again with sudo")
	} else if err != nil {
		return fmt.Errorf("%w (%s: %w); see kubectl get pods -n kube-system -l name=weave-net -o wide", ErrNoAgent, Socket, err)
	}
	_, err = io.WriteString(conn, "GET "+target+" HTTP/1.0\r\n\r\n")
	deadlineErr := conn.SetDeadline(time.Now().Add(patience))
	response, readErr := io.ReadAll(conn)
	if err := errors.Join(err, deadlineErr, readErr); err != nil {
		return fmt.Errorf("ask the agent: %w", err)
	}
	head, body, _ := bytes.Cut(response, []byte("\r\n\r\n"))
	if bytes.HasPrefix(head, []byte("HTTP/1.0 400 ")) {
		return BadQuestion(bytes.TrimSpace(body))
	} else if !bytes.HasPrefix(head, []byte("HTTP/1.0 200 ")) {
		return fmt.Errorf("the agent cannot answer: %s", bytes.TrimSpace(body))
	}
	return json.Unmarshal(body, into)
}
