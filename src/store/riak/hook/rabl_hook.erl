%% @doc rabl's foothold in a Riak node: it gets objects out, and puts objects in.
%%
%% Out: the post-commit hook appends each object to a spool, which rabld reads.
%% In: rabld sends requests to a Unix socket. Both live in one directory, with
%% the secret that opens the socket. `spool.rs' and `client.rs' describe the formats.
-module(rabl_hook).

-export([start/0, rablicate/1]).
%% For the other nodes of the cluster.
-export([status/0, flush/0]).

-define(VERSION, 2).
-define(CONTESTED, 0).
-define(SPOOL, rabl_spool).
-define(SEGMENTS, 16).
-define(SLOW_REPLICA_MS, 5000).
-define(TIMEOUT_MS, 20000).
-define(NO_TIMEOUT, 16#7fffffff).
-define(HOOK, [{<<"fun">>, <<"rablicate">>}, {<<"mod">>, <<"rabl_hook">>}]).
%% Riak stores this property as text if it was set through JSON.
-define(SYNCED, [one, all, <<"one">>, <<"all">>]).
%% Without the last, Riak gives every sibling the same fresh metadata.
-define(AS_IS, [asis, disable_hooks, {update_last_modified, false}]).

-type object() :: tuple().
-type asker() :: {pid(), reference()}.
-type bucket() :: binary() | {binary(), binary()}.
-type vnode() :: {Partition :: non_neg_integer(), node()}.
-type answer() :: {vnode(), stored | {ok, object()} | {refused | error, term()}}.
-type position() :: {Segment :: non_neg_integer(), Offset :: non_neg_integer()}.

-record(spool, {
    file :: file:fd(),
    position :: position(),
    segment_bytes :: pos_integer(),
    watchers = [] :: [asker()]
}).

%% @doc Riak runs this at boot, as `rabl.schema' tells it to.
-spec start() -> ok.
start() ->
    _ = spawn(fun() -> keep(?SPOOL, fun spool/0) end),
    _ = spawn(fun() -> keep(rabl_socket, fun listen/0) end),
    ok.

%% @doc The post-commit hook.
-spec rablicate(object()) -> ok.
rablicate(Object) ->
    append(encode(Object)).

%% @doc Whether this node spools, its `delete_mode', and its rabld's last notice with its age.
-spec status() -> [binary()].
status() ->
    {Posted, Notice} = application:get_env(?MODULE, notice, {erlang:system_info(start_time), <<>>}),
    Age = erlang:convert_time_unit(erlang:monotonic_time() - Posted, native, second),
    DeleteMode = application:get_env(riak_kv, delete_mode, 3000),
    [text(is_pid(whereis(?SPOOL))), text(DeleteMode), Notice, text(Age)].

%% @doc The spool's end, once the hook has run for every put that this node has answered.
-spec flush() -> [binary()].
flush() ->
    %% A put's process answers its client first, and runs the hook afterwards.
    Puts = [monitor(process, Pid) || Pid <- sidejob_supervisor:which_children(riak_kv_put_fsm_sj)],
    _ = [await(Put) || Put <- Puts],
    position(ask_spool({beyond, none})).

%% Not under Riak's supervisors, which answer a full disk by stopping the node.
-spec keep(atom(), fun(() -> no_return())) -> no_return().
keep(Name, Run) ->
    {_, Monitor} = spawn_monitor(Run),
    receive
        {'DOWN', Monitor, _, _, Why} -> logger:error("~s failed: ~p", [Name, Why])
    end,
    timer:sleep(1000),
    keep(Name, Run).

%% Riak's group may enter, so that rabld need not run as Riak itself.
-spec make_private_dir() -> ok.
make_private_dir() ->
    ok = filelib:ensure_dir(segment_path(0)),
    ok = file:change_mode(path("."), 8#2770),
    ok = file:change_mode(path("spool"), 8#2770).

%%% The spool

-spec append(iodata()) -> ok.
append(Contents) ->
    Body = [<<(os:system_time(microsecond)):64>>, Contents],
    Header = <<(iolist_size(Body)):32, (erlang:crc32(Body)):32>>,
    _ = ask_spool({append, [Header, <<(erlang:crc32(Header)):32>> | Body]}),
    ok.

%% Segment numbers jump at every start, which tells rabld that writes may be missing.
-spec spool() -> no_return().
spool() ->
    make_private_dir(),
    First = lists:max([os:system_time(microsecond) | [N + 2 || N <- segments()]]),
    Spool = open_segment(First),
    true = register(?SPOOL, self()),
    _ = process_flag(message_queue_data, off_heap),
    spool(Spool).

-spec spool(#spool{}) -> no_return().
spool(#spool{position = {_, Size}, segment_bytes = Limit} = Spool) when Size >= Limit ->
    spool(rotate(Spool));
spool(#spool{position = {Segment, Size} = Position, watchers = Watchers} = Spool) ->
    receive
        {From, {append, Record}} ->
            {Writers, Records} = lists:unzip([{From, Record} | waiting_appends(256)]),
            ok = file:write(Spool#spool.file, Records),
            End = {Segment, Size + iolist_size(Records)},
            tell(Writers ++ Watchers, End),
            spool(Spool#spool{position = End, watchers = []});
        {From, {beyond, Position}} ->
            spool(Spool#spool{watchers = lists:sublist([From | Watchers], 8)});
        {From, {beyond, _}} ->
            tell([From], Position),
            spool(Spool);
        {From, rotate} ->
            Rotated = rotate(Spool),
            tell([From], Rotated#spool.position),
            spool(Rotated)
    end.

-spec waiting_appends(non_neg_integer()) -> [{asker(), iodata()}].
waiting_appends(0) ->
    [];
waiting_appends(Room) ->
    receive
        {From, {append, Record}} -> [{From, Record} | waiting_appends(Room - 1)]
    after 0 -> []
    end.

-spec rotate(#spool{}) -> #spool{}.
rotate(#spool{file = File, position = {Segment, _}, watchers = Watchers}) ->
    ok = file:close(File),
    Spool = open_segment(Segment + 1),
    tell(Watchers, Spool#spool.position),
    Spool.

-spec open_segment(non_neg_integer()) -> #spool{}.
open_segment(Segment) ->
    Older = segments(),
    Excess = lists:sublist(Older, max(0, length(Older) + 1 - ?SEGMENTS)),
    lists:foreach(fun(N) -> file:delete(segment_path(N)) end, Excess),
    {ok, File} = file:open(segment_path(Segment), [write, exclusive, raw, binary]),
    ok = file:write(File, <<"rablspl", ?VERSION>>),
    {ok, MaxBytes} = application:get_env(riak_kv, rabl_spool_bytes),
    #spool{file = File, position = {Segment, 8}, segment_bytes = max(4096, MaxBytes div ?SEGMENTS)}.

-spec segments() -> [non_neg_integer()].
segments() ->
    Names = filelib:wildcard("*.spool", path("spool")),
    lists:sort([N || Name <- Names, {N, ".spool"} <- [string:to_integer(Name)]]).

-spec segment_path(non_neg_integer()) -> file:filename_all().
segment_path(Segment) ->
    path(io_lib:format("spool/~20..0b.spool", [Segment])).

-spec ask_spool(term()) -> position() | timeout.
ask_spool(Request) ->
    ask_spool(Request, infinity).

-spec ask_spool(term(), timeout()) -> position() | timeout.
ask_spool(Request, Timeout) ->
    Monitor = monitor(process, ?SPOOL),
    ?SPOOL ! {{self(), Monitor}, Request},
    receive
        {Monitor, Position} ->
            demonitor(Monitor, [flush]),
            Position;
        {'DOWN', Monitor, _, _, Why} ->
            error({spool_stopped, Why})
    after Timeout -> timeout
    end.

-spec tell([asker()], position()) -> ok.
tell(Askers, Position) ->
    lists:foreach(fun({Pid, Tag}) -> Pid ! {Tag, Position} end, Askers).

%%% The socket

-spec listen() -> no_return().
listen() ->
    make_private_dir(),
    Secret = base64:encode(crypto:strong_rand_bytes(32)),
    ok = file:write_file(path("secret"), Secret),
    ok = file:change_mode(path("secret"), 8#640),
    _ = file:delete(path("socket")),
    Options = [binary, {packet, 4}, {packet_size, 256}, {active, false}, {backlog, 64}],
    {ok, Listener} = gen_tcp:listen(0, [{ifaddr, {local, path("socket")}} | Options]),
    ok = file:change_mode(path("socket"), 8#660),
    accept(Listener, crypto:hash(sha256, Secret)).

-spec accept(gen_tcp:socket(), binary()) -> no_return().
accept(Listener, SecretHash) ->
    {ok, Socket} = gen_tcp:accept(Listener),
    Pid = spawn(fun() -> receive go -> greet(Socket, SecretHash) end end),
    _ = gen_tcp:controlling_process(Socket, Pid),
    Pid ! go,
    accept(Listener, SecretHash).

%% Hashes are compared, so that the time taken says nothing of the secret.
-spec greet(gen_tcp:socket(), binary()) -> ok.
greet(Socket, SecretHash) ->
    Offered = gen_tcp:recv(Socket, 0, 5000),
    case [crypto:hash(sha256, Secret) || {ok, Secret} <- [Offered]] of
        [SecretHash] ->
            ok = inet:setopts(Socket, [{packet_size, 0}, {buffer, 1 bsl 18}]),
            send(Socket, [<<"ok">>, text(?VERSION)]),
            serve(Socket);
        _ ->
            gen_tcp:close(Socket)
    end.

%% Each request gets a process, which takes Riak's late replies with it when it ends.
-spec serve(gen_tcp:socket()) -> ok.
serve(Socket) ->
    case gen_tcp:recv(Socket, 0) of
        {ok, Frame} ->
            [Name | Arguments] = [Field || <<Size:32, Field:Size/binary>> <= Frame],
            case await(async(fun() -> handle(Name, Arguments, Socket) end)) of
                {ok, Fields} -> send(Socket, [<<"ok">> | Fields]);
                {error, Why} -> send(Socket, [<<"error">>, text(Why)])
            end,
            serve(Socket);
        {error, _} ->
            gen_tcp:close(Socket)
    end.

-spec send(gen_tcp:socket(), [binary()]) -> ok.
send(Socket, Fields) ->
    case gen_tcp:send(Socket, pack(Fields)) of
        ok -> ok;
        {error, _} -> exit(normal)
    end.

-spec pack([binary()]) -> iolist().
pack(Fields) ->
    [[<<(byte_size(Field)):32>>, Field] || Field <- Fields].

-spec handle(binary(), [binary()], gen_tcp:socket()) -> [binary()].
handle(<<"merge">>, [Type, Name, Unsafe | Encoded], _) ->
    Props = props(Type, Name),
    IsSet = fun(Prop) -> proplists:get_value(binary_to_atom(Prop, utf8), Props) =:= true end,
    case Props =:= no_type orelse lists:any(IsSet, binary:split(Unsafe, <<" ">>, [global])) of
        true -> [<<"unsafe">> || _ <- Encoded];
        false -> merge(Props, lists:map(fun decode/1, Encoded))
    end;
handle(<<"write">>, [Encoded], _) ->
    Given = riak_object:nextgenrepl_decode(Encoded),
    [{Metadata, _}] = riak_object:get_contents(Given),
    Object = riak_object:update_metadata(Given, Metadata),
    [text(riak_client:put(Object, [{timeout, ?TIMEOUT_MS}], client()))];
handle(<<"read">>, [Type, Name | Keys], _) ->
    read(bucket(Type, Name), props(Type, Name), Keys);
handle(<<"keys">>, [Type, Name], Socket) ->
    stream_keys(must(riak_client:stream_list_keys(bucket(Type, Name), ?NO_TIMEOUT, client())), Socket);
handle(<<"buckets">>, [Type], _) ->
    must(riak_client:list_buckets(none, ?NO_TIMEOUT, Type, client()));
handle(<<"props">>, [Type, Name], _) ->
    case props(Type, Name) of
        no_type ->
            [];
        Props ->
            All = [{hooked, hooked(Props)} | Props],
            [text(Part) || {Prop, Value} <- All, is_atom(Value), Part <- [Prop, Value]]
    end;
handle(<<"hooked_by_node">>, [Type, Name], _) ->
    Up = up_nodes(),
    {Views, _} = rpc:multicall(Up, riak_core_bucket, get_bucket, [bucket(Type, Name)], 2000),
    [text(is_list(Props) andalso hooked(Props)) || Props <- Views];
handle(<<"hook">>, [Type, Name, Wanted], _) ->
    Others = [Hook || Hook <- postcommit(props(Type, Name)), not ours(Hook)],
    Hooks = Others ++ [{struct, ?HOOK} || Wanted =:= <<"true">>],
    ok = riak_core_bucket:set_bucket(bucket(Type, Name), [{postcommit, Hooks}]),
    [];
handle(<<"hooks">>, [], _) ->
    Ring = must(riak_core_ring_manager:get_my_ring()),
    Buckets = [Props || Props <- riak_core_bucket:get_buckets(Ring), is_list(Props)],
    Named = [proplists:get_value(name, Props) || Props <- Buckets, hooked(Props)],
    lists:append([type_and_name(Bucket) || Bucket <- Named]);
handle(<<"types">>, [], _) ->
    Names = riak_core_bucket_type:fold(fun({Name, _}, Rest) -> [Name | Rest] end, []),
    Types = [{Name, riak_core_bucket_type:get(Name)} || Name <- Names],
    All = [{<<"default">>, riak_core_bucket_props:defaults()} | Types],
    lists:append([[Name, text(hooked(Props))] || {Name, Props} <- All, is_list(Props)]);
handle(<<"notice">>, [Notice], _) ->
    ok = application:set_env(?MODULE, notice, {erlang:monotonic_time(), Notice}),
    [];
handle(<<"status_by_node">>, [], _) ->
    by_node(status, 2000);
handle(<<"flush_by_node">>, [], _) ->
    by_node(flush, ?TIMEOUT_MS);
handle(<<"flush">>, [], _) ->
    flush();
handle(<<"beyond">>, [Segment, Offset], _) ->
    position(ask_spool({beyond, {binary_to_integer(Segment), binary_to_integer(Offset)}}, 1000));
handle(<<"rotate">>, [], _) ->
    position(ask_spool(rotate)).

%% An `asis' put has no coordinator: it only hands the object to each replica. Doing that here
%% saves a process for each object, and shows why a replica refused, which Riak's put hides.
%% Unless every primary has stored an object, Riak's put follows and judges the quorum.
%%
%% Each replica is told to keep siblings, whatever the bucket says, and to show what it then holds.
%% So it finds a conflict in the same step that merges it, and no local write can come between.
-spec merge(proplists:proplist(), [object() | unreadable]) -> [binary()].
merge(Props, Objects) ->
    Up = up_nodes(),
    Places = [replicas(id(Object), Props, Up) || Object <- Objects],
    OneWinner = proplists:get_value(allow_mult, Props) =:= false,
    %% A fallback would later hand its copy home, and Riak would drop the loser there unseen.
    Homeless = [Roles || {_, Roles} <- Places, lists:usort(Roles) =:= [fallback]],
    OneWinner andalso Homeless =/= [] andalso throw(all_primaries_down),
    Puts = lists:zip(Objects, [Vnodes || {Vnodes, _} <- Places]),
    Answers = hand_over(Puts, [{allow_mult, true} | Props], [{returnbody, OneWinner}]),
    Everywhere = lists:duplicate(proplists:get_value(n_val, Props), primary),
    Judge = fun(Object, {_, Roles}, Heard) ->
        Refusals = [Why || {_, {refused, Why}} <- Heard],
        Outcome = outcome(keep_winners(Props, Heard)),
        case Roles =:= Everywhere andalso length(Heard) =:= length(Roles) andalso Refusals =:= [] of
            true -> Outcome;
            false -> async(fun() -> put_as_is(Object, Props, Refusals, Outcome) end)
        end
    end,
    [
        if
            is_reference(Judged) -> must(await(Judged));
            true -> Judged
        end
     || Judged <- lists:zipwith3(Judge, Objects, Places, Answers)
    ].

-spec outcome(WasContested :: boolean()) -> binary().
outcome(true) -> <<"contested">>;
outcome(false) -> <<"ok">>.

%% Spools the copies that have siblings, and only then lets their replicas drop the losers.
%% A replica chooses only when a merge changes something, so it is given one more sure loser.
-spec keep_winners(proplists:proplist(), [answer()]) -> WasContested :: boolean().
keep_winners(Props, Heard) ->
    Contested = [{Copy, Vnode} || {Vnode, {ok, Copy}} <- Heard, riak_object:value_count(Copy) > 1],
    Contested =/= [] andalso
        begin
            spool_contested([Copy || {Copy, _} <- Contested]),
            Oldest = {dict:from_list([{<<"X-Riak-Last-Modified">>, {0, 0, 0}}]), <<>>},
            Puts = [
                {riak_object:set_contents(Copy, [Oldest | riak_object:get_contents(Copy)]), [Vnode]}
             || {Copy, Vnode} <- Contested
            ],
            Stored = [Vnode || [{Vnode, stored}] <- hand_over(Puts, Props, [])],
            length(Stored) =:= length(Puts) orelse throw(a_replica_kept_its_siblings)
        end.

%% For rabld's conflict log.
-spec spool_contested([object()]) -> ok.
spool_contested(Objects) ->
    Distinct = lists:usort(lists:map(fun encode/1, Objects)),
    lists:foreach(fun(Encoded) -> append([?CONTESTED, Encoded]) end, Distinct).

%% What the vnodes of each object answered.
-spec hand_over([{object() | unreadable, [vnode()]}], proplists:proplist(), list()) -> [[answer()]].
hand_over(Puts, Props, Given) ->
    Sync = [{sync_on_write, all} || {sync_on_write, When} <- Props, lists:member(When, ?SYNCED)],
    {Options, Now} = {[{bucket_props, Props} | Given ++ Sync], riak_core_util:moment()},
    ask_vnodes(Puts, fun(Object, Vnodes, Tag) ->
        Request = riak_kv_requests:new_put_request(id(Object), Object, Tag, Now, Options),
        riak_core_vnode_master:command(Vnodes, Request, {raw, Tag, self()}, riak_kv_vnode_master)
    end).

-spec put_as_is(object() | unreadable, proplists:proplist(), list(), binary()) -> binary().
put_as_is(unreadable, _, _, _) ->
    <<"unreadable">>;
put_as_is(Object, Props, Refusals, Outcome) ->
    WasContested = proplists:get_value(allow_mult, Props) =:= false andalso spool_if_contested(Object, Props),
    case riak_client:put(Object, [{timeout, ?TIMEOUT_MS} | ?AS_IS], client()) of
        ok -> outcome(WasContested orelse Outcome =:= outcome(true));
        {error, Why} -> text([Why | lists:usort(Refusals)])
    end.

%% For a replica that was silent, or found both writes together too large: Riak's put drops a loser unseen.
-spec spool_if_contested(object(), proplists:proplist()) -> boolean().
spool_if_contested(Object, Props) ->
    [Heard] = copies([id(Object)], Props),
    _ = keep_winners(Props, Heard),
    Merged = riak_object:reconcile([Object | [Copy || {_, {ok, Copy}} <- Heard]], true),
    riak_object:value_count(Merged) > 1 andalso spool_contested([Merged]) =:= ok.

-spec read(bucket(), proplists:proplist() | no_type, [binary()]) -> [binary()].
read(_, no_type, Keys) ->
    [<<>> || _ <- Keys];
read(Bucket, Props, Keys) ->
    Resolve = fun
        ([]) -> <<>>;
        (Copies) -> encode(riak_object:reconcile(Copies, proplists:get_value(allow_mult, Props)))
    end,
    [Resolve([Copy || {_, {ok, Copy}} <- Heard]) || Heard <- copies([{Bucket, Key} || Key <- Keys], Props)].

%% Asks the replicas themselves, because Riak's own get hides tombstones.
-spec copies([{bucket(), binary()}], proplists:proplist()) -> [[answer()]].
copies(Ids, Props) ->
    Up = up_nodes(),
    Place = fun(Id) ->
        {Vnodes, Roles} = replicas(Id, Props, Up),
        lists:member(primary, Roles) orelse throw(all_primaries_down),
        {Id, Vnodes}
    end,
    Gets = lists:map(Place, Ids),
    Get = fun(Id, Vnodes, Tag) -> riak_kv_vnode:get(Vnodes, Id, Tag, {raw, Tag, self()}) end,
    Check = fun({_, Vnodes}, Heard) ->
        Sound = [ok || {_, {Kind, What}} <- Heard, Kind =:= ok orelse What =:= notfound],
        2 * length(Sound) > length(Vnodes) orelse throw({too_few_replicas_answered, length(Sound)}),
        Heard
    end,
    lists:zipwith(Check, Gets, ask_vnodes(Gets, Get)).

-spec replicas({bucket(), binary()} | unreadable, proplists:proplist(), [node()]) ->
    {[vnode()], [primary | fallback]}.
replicas(unreadable, _, _) ->
    {[], []};
replicas(Id, Props, Up) ->
    Hash = riak_core_util:chash_key(Id, Props),
    lists:unzip(riak_core_apl:get_apl_ann(Hash, proplists:get_value(n_val, Props), Up)).

%% Sends each item to its vnodes, and waits until all have answered or the rest stay silent.
-spec ask_vnodes([{Item, [vnode()]}], fun((Item, [vnode()], pos_integer()) -> term())) -> [[answer()]].
ask_vnodes(Requests, Send) ->
    Tagged = [{erlang:unique_integer([positive]), Item, Vnodes} || {Item, Vnodes} <- Requests],
    _ = [Send(Item, Vnodes, Tag) || {Tag, Item, [_ | _] = Vnodes} <- Tagged],
    Due = [{{Tag, Partition}, Vnode} || {Tag, _, Vnodes} <- Tagged, {Partition, _} = Vnode <- Vnodes],
    Answers = answers(maps:from_list(Due), #{}),
    [maps:get(Tag, Answers, []) || {Tag, _, _} <- Tagged].

%% During a handoff a partition answers twice, and its first answer counts.
-spec answers(#{{pos_integer(), non_neg_integer()} => vnode()}, Answers) -> Answers when
    Answers :: #{pos_integer() => [answer()]}.
answers(Due, Answers) when map_size(Due) =:= 0 ->
    Answers;
answers(Due, Answers) ->
    Add = fun(Tag, Partition, Answer) ->
        case maps:take({Tag, Partition}, Due) of
            {Vnode, Rest} -> answers(Rest, Answers#{Tag => [{Vnode, Answer} | maps:get(Tag, Answers, [])]});
            error -> answers(Due, Answers)
        end
    end,
    receive
        {_, {w, _, _}} -> answers(Due, Answers);
        {Tag, {dw, Partition, _}} -> Add(Tag, Partition, stored);
        {Tag, {dw, Partition, Copy, _}} -> Add(Tag, Partition, {ok, Copy});
        {Tag, {fail, Partition, Why}} -> Add(Tag, Partition, {refused, Why});
        {Tag, {r, Result, Partition, _}} -> Add(Tag, Partition, Result)
    after ?SLOW_REPLICA_MS -> Answers
    end.

-spec stream_keys(term(), gen_tcp:socket()) -> [].
stream_keys(Request, Socket) ->
    receive
        {Request, From, {keys, Keys}} ->
            send(Socket, [<<"more">> | Keys]),
            _ = riak_kv_keys_fsm:ack_keys(From),
            stream_keys(Request, Socket);
        {Request, done} ->
            [];
        {Request, {error, Why}} ->
            throw(Why)
    after 30 * ?TIMEOUT_MS -> throw(timeout)
    end.

%% For this node and then each other member: its name, how the call went, and what it returned.
-spec by_node(status | flush, timeout()) -> [binary()].
by_node(Function, Timeout) ->
    Up = up_nodes(),
    Members = riak_core_ring:all_members(must(riak_core_ring_manager:get_my_ring())),
    Call = fun(Node) ->
        case lists:member(Node, Up) andalso rpc:call(Node, ?MODULE, Function, [], Timeout) of
            Fields when is_list(Fields) -> [text(Node), <<"ok">>, iolist_to_binary(pack(Fields))];
            {badrpc, {'EXIT', {undef, _}}} -> [text(Node), <<"missing">>, <<>>];
            _ -> [text(Node), <<"down">>, <<>>]
        end
    end,
    Calls = [async(fun() -> Call(Node) end) || Node <- [node() | Members -- [node()]]],
    lists:append([must(await(Result)) || Result <- Calls]).

%%% Small parts

-spec up_nodes() -> [node()].
up_nodes() ->
    Up = riak_core_node_watcher:nodes(riak_kv),
    lists:member(node(), Up) orelse throw(starting),
    Up.

%% The type is looked up first, since Riak logs an error for each bucket of a missing one.
-spec props(binary(), binary()) -> proplists:proplist() | no_type.
props(Type, Name) ->
    case riak_core_bucket_type:get(Type) of
        undefined -> no_type;
        _ -> riak_core_bucket:get_bucket(bucket(Type, Name))
    end.

-spec hooked(proplists:proplist()) -> boolean().
hooked(Props) ->
    lists:any(fun ours/1, postcommit(Props)).

-spec postcommit(proplists:proplist()) -> list().
postcommit(Props) ->
    [Hook || {postcommit, Hooks} <- [lists:keyfind(postcommit, 1, Props)], is_list(Hooks), Hook <- Hooks].

-spec ours(term()) -> boolean().
ours({struct, Fields}) -> ?HOOK -- Fields =:= [];
ours(_) -> false.

-spec bucket(binary(), binary()) -> bucket().
bucket(<<"default">>, Name) -> Name;
bucket(Type, Name) -> {Type, Name}.

-spec id(object() | unreadable) -> {bucket(), binary()} | unreadable.
id(unreadable) -> unreadable;
id(Object) -> {riak_object:bucket(Object), riak_object:key(Object)}.

-spec type_and_name(bucket()) -> [binary()].
type_and_name({Type, Name}) -> [Type, Name];
type_and_name(Name) -> [<<"default">>, Name].

-spec position(position() | timeout) -> [binary()].
position({Segment, Offset}) -> [text(Segment), text(Offset)];
position(timeout) -> [].

-spec async(fun(() -> term())) -> reference().
async(Work) ->
    Run = fun() -> try {ok, Work()} catch _:Why -> {error, Why} end end,
    {_, Monitor} = spawn_monitor(fun() -> exit(Run()) end),
    Monitor.

-spec await(reference()) -> term().
await(Monitor) ->
    receive
        {'DOWN', Monitor, _, _, Result} -> Result
    end.

-spec must({ok, T} | {error, term()}) -> T.
must({ok, Value}) -> Value;
must({error, Why}) -> throw(Why).

-spec client() -> term().
client() ->
    must(riak:local_client()).

-spec encode(object()) -> binary().
encode(Object) ->
    riak_object:nextgenrepl_encode(repl_v1, Object, false).

-spec decode(binary()) -> object() | unreadable.
decode(Encoded) ->
    try riak_object:nextgenrepl_decode(Encoded) catch error:_ -> unreadable end.

-spec path(io_lib:chars()) -> file:filename_all().
path(Name) ->
    {ok, Dir} = application:get_env(riak_kv, rabl_dir),
    filename:join(Dir, lists:flatten(Name)).

-spec text(term()) -> binary().
text(Atom) when is_atom(Atom) -> atom_to_binary(Atom, utf8);
text(Term) -> unicode:characters_to_binary(io_lib:format("~0P", [Term, 20])).
