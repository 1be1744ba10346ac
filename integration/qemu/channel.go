package qemu

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"sync"
	"time"
)

// A channel carries commands to QEMU's monitor or to the guest agent, which speak the same protocol. It is safe for concurrent use.
type channel struct {
	mutex  sync.Mutex
	conn   net.Conn
	reader *bufio.Reader
	lastID int
}

type arguments = map[string]any

func newChannel(conn net.Conn) *channel { return &channel{conn: conn, reader: bufio.NewReader(conn)} }

// call runs a command, and decodes what it returns into result, unless that is nil.
func (c *channel) call(timeout time.Duration, command string, args arguments, result any) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.lastID++
	request := arguments{"execute": command, "id": c.lastID}
	if args != nil {
		request["arguments"] = args
	}
	if err := c.conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	if err := json.NewEncoder(c.conn).Encode(request); err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	for {
		line, err := c.reader.ReadBytes('\n')
		if err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
		var answer struct {
			ID     int
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch {
		case json.Unmarshal(line, &answer) != nil || answer.ID != c.lastID: // an event, or the answer to a call that timed out
		case answer.Error != nil:
			return fmt.Errorf("%s: %s", command, answer.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(answer.Return, result)
		}
	}
}

// awaitEvent waits for an event that QEMU has reported since the last call, or reports from now on.
func (c *channel) awaitEvent(timeout time.Duration, name string) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	err := c.conn.SetDeadline(time.Now().Add(timeout))
	for err == nil {
		var line []byte
		var message struct{ Event string }
		if line, err = c.reader.ReadBytes('\n'); json.Unmarshal(line, &message) == nil && message.Event == name {
			return nil
		}
	}
	return fmt.Errorf("wait for the event %s: %w", name, err)
}
