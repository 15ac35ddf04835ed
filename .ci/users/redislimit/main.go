// This program uses the Redis module as a user would. Its argument is a
// server's Unix socket.
package main

import (
	"context"
	"crypto/rand"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
	"github.com/weir/weir/adapter/redislimit"
)

func main() {
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: os.Args[1]})
	limiter, err := redislimit.NewBucket(client, redislimit.BucketConfig{Name: rand.Text(), Rate: weir.PerHour(1)})
	if err != nil {
		log.Fatal(err)
	}
	for _, expected := range []bool{true, false} {
		d, err := limiter.Decide(context.Background(), "key", 1)
		if err != nil || d.Allowed != expected {
			log.Fatalf("Decide returned %+v and %v, expected Allowed to be %v", d, err, expected)
		}
	}
}
