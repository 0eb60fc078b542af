// Draws from Go's generators, as drawing.py describes.
package main

import (
	"bufio"
	"fmt"
	old "math/rand"
	"math/rand/v2"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

type record struct {
	done   atomic.Uint64 // the generation that the values are from, plus 1
	values [80]uint64
}

func (r *record) drawForEver(generation *atomic.Uint64) {
	seen := generation.Load()
	for count := 0; ; {
		now, value := generation.Load(), rand.Uint64()
		if now != seen {
			seen, count = now, 0
		}
		if count < len(r.values) {
			r.values[count] = value
			count++
		} else {
			r.done.Store(seen + 1)
		}
	}
}

func busy() func() {
	file, _ := syscall.Open("/run/ramet/generation", syscall.O_RDONLY, 0)
	page, _ := syscall.Mmap(file, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	generation := (*atomic.Uint64)(unsafe.Pointer(&page[0]))
	records := make([]record, 2)
	runtime.GOMAXPROCS(len(records) + 1)
	for i := range records {
		go records[i].drawForEver(generation)
	}
	return func() {
		for i := range records {
			for records[i].done.Load() != generation.Load()+1 {
				time.Sleep(10 * time.Millisecond)
			}
			for _, value := range records[i].values {
				fmt.Printf("math/rand/v2\t%016x\n", value)
			}
		}
	}
}

// A variable, so that it lies among the runtime's own.
var seeded = *rand.NewChaCha8([32]byte{1})

func idle() func() {
	onHeap := rand.NewChaCha8([32]byte{2})
	source := old.New(old.NewSource(3))
	other := make(chan uint64)
	go func() {
		runtime.LockOSThread()
		for range other {
			other <- rand.Uint64()
		}
	}()
	return func() {
		fresh := make(chan uint64)
		go func() {
			runtime.LockOSThread() // so that the thread ends with it
			fresh <- rand.Uint64()
		}()
		fmt.Printf("a new thread\t%x\n", <-fresh)
		other <- 0
		fmt.Printf("an old thread\t%x\n", <-other)
		fmt.Printf("math/rand\t%x\nmath/rand/v2\t%x\n", old.Uint64(), rand.Uint64())
		fmt.Printf("seeded variable\t%x\nseeded NewChaCha8\t%x\n", seeded.Uint64(), onHeap.Uint64())
		fmt.Printf("seeded NewSource\t%x\n", source.Uint64())
	}
}

func main() {
	start := idle
	if len(os.Args) > 1 {
		start = busy
	}
	runtime.LockOSThread()
	answer := start()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		answer()
		fmt.Println("end")
	}
}
