package timerwheel_test

import (
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/timerwheel"
)

func Example() {
	wheel, err := timerwheel.New(timerwheel.Config{})
	if err != nil {
		log.Fatal(err)
	}

	// A connection's idle timeout. Resetting it on each packet allocates nothing.
	closed := make(chan string)
	timeout, err := wheel.AfterFunc(time.Minute, func() { closed <- "connection closed" })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("pending:", wheel.Len())

	timeout.Reset(500 * time.Microsecond)
	fmt.Println(<-closed)
	fmt.Println("was pending:", timeout.Stop())
	// Output:
	// pending: 1
	// connection closed
	// was pending: false
}
