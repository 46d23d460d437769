// Package fleettest tests whole fleets: several pgmemo nodes, Postgres and Redis.
package fleettest
