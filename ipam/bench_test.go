package ipam

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// cycles are the two layers: the bare protocol, and a whole lease with its record.
var cycles = map[string]func(s *Store, req Request) error{
	"bitmap": func(s *Store, req Request) error {
		addr, nonce, err := s.reserveAny(req.Pools[0], nil, false)
		if err == nil {
			c, id := s.mapped(addr), owner(s.random())&^tagMask|tagUnlinked
			c.commit(offsetOf(addr), nonce, id)
			c.giveBack(offsetOf(addr), id)
		}
		return err
	},
	"lease": func(s *Store, req Request) error {
		if _, err := s.Acquire(req); err != nil {
			return err
		}
		return s.Release(req.Attachment)
	},
}

// BenchmarkTakeAndGiveBack reports the time of one cycle, of all the processes together.
func BenchmarkTakeAndGiveBack(b *testing.B) {
	for _, layer := range []string{"bitmap", "lease"} {
		for _, processes := range []int{1, 2, 8} {
			b.Run(fmt.Sprintf("%s/processes=%d", layer, processes), func(b *testing.B) {
				dir, workers := tempDir(b), make([]*exec.Cmd, processes)
				open(b, dir, nil)
				for i := range workers {
					workers[i] = exec.CommandContext(b.Context(), os.Args[0], layer, dir, strconv.Itoa(b.N/processes))
					workers[i].Env, workers[i].Stderr = []string{"WEAVE_BENCH_WORKER=1"}, os.Stderr
					check(b, workers[i].Start())
				}
				for _, worker := range workers {
					check(b, worker.Wait())
				}
			})
		}
	}
}

func TestMain(m *testing.M) {
	if os.Getenv("WEAVE_BENCH_WORKER") == "" {
		os.Exit(m.Run())
	}
	cycle, s, req := cycles[os.Args[1]], must(Open(os.Args[2], nil)), request(strconv.Itoa(os.Getpid()), "10.32.0.0/12")
	for range must(strconv.Atoi(os.Args[3])) {
		must(0, cycle(s, req))
	}
}
