// This program uses the root module as a user would.
package main

import (
	"log"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

func main() {
	limiter, err := atomicbucket.New(atomicbucket.Config{Rate: weir.PerHour(1)})
	if err != nil {
		log.Fatal(err)
	}
	if !limiter.Allow() || limiter.Allow() {
		log.Fatal("the limit of 1 did not hold")
	}
}
