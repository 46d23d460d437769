# Prints 200 reads of a row, changes it on another connection, and prints one more read.
require "active_record"

ActiveRecord::Base.establish_connection(adapter: "postgresql")

class Item < ActiveRecord::Base
end

# Each checkout pings the connection, as it does at the start of a request.
def read
  ActiveRecord::Base.connection_pool.with_connection { puts Item.find(1).caption }
end

200.times { read }
ActiveRecord::Base.connection_pool.with_connection do
  Thread.new { Item.find(1).update!(caption: "after") }.join
  read
end
