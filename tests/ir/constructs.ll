; One of each construct that the reader knows, whether or not clang is installed.
source_filename = "a \22quoted\22 name.c"
target datalayout = "e-i64:64"
target triple = "nvptx64-nvidia-cuda"

module asm "// first"
module asm "// second"

%inner = type <{ i8, i32 }>
%"outer name" = type { %inner, [2 x ptr addrspace(3)], {} }
%hidden = type opaque

$group = comdat any
$largest = comdat largest

@text = private unnamed_addr constant [5 x i8] c"a;\22\5C\00", align 1
@"odd name\0A" = dso_local addrspace(1) externally_initialized global i64 -1, section "data", comdat($group), align 8, !tag !3 #3
@largest = weak_odr hidden thread_local(initialexec) global %inner <{ i8 1, i32 undef }>, comdat
@elsewhere = external addrspace(3) global [0 x i8], align 16
@maybe = extern_weak global %hidden
@nested = global %"outer name" { %inner zeroinitializer, [2 x ptr addrspace(3)] [ptr addrspace(3) null, ptr addrspace(3) @elsewhere], {} poison }
@floats = global { half, bfloat, float, float, float, double, fp128, x86_fp80 } { half 0xH3C01, bfloat 0xR7FC1, float 0x7FF0000020000000, float 0x36A0000000000000, float -0.0, double 0.1, fp128 0xL00000000000000003FFF000000000000, x86_fp80 0xK3FFF8000000000000000 }
@vectors = global { <2 x i1>, <4 x i32> } { <2 x i1> <i1 true, i1 false>, <4 x i32> splat (i32 7) }
@expressions = global [2 x i64] [i64 add (i64 ptrtoint (ptr addrspacecast (ptr addrspace(1) @"odd name\0A" to ptr) to i64), i64 4), i64 ptrtoint (ptr getelementptr inbounds inrange(-1, 4) (i8, ptr @text, i64 1) to i64)]
@label = global ptr blockaddress(@control, %again)
@wide = global i256 -170141183460469231731687303715884105729

@second = internal alias i8, getelementptr (i8, ptr @text, i64 1)
@also = alias i32 (i32, ptr), ptr @control

declare !tag !3 extern_weak i32 @variadic(ptr captures(none), ...) #0
declare i32 @personality(...)
declare void @llvm.assume(i1)
declare void @llvm.experimental.noalias.scope.decl(metadata)
declare target("spirv.Image", void, 1, 0) @image()

define internal fastcc noundef range(i32 0, 9) i32 @attributes(ptr noalias preallocated(%inner) align 4 %out, ptr byval([3 x ptr addrspace(1)]) align 8 %copy, ptr addrspace(4) byref(i64) %0, ptr initializes((0, 4), (8, 12)) %"a b") unnamed_addr #1 section "code" comdat($group) align 32 prefix i32 1 {
  ret i32 0
}

define <2 x float> @arithmetic(i32 %a, <2 x float> %v, <2 x ptr> %ps, ptr %p) {
  %1 = add nuw nsw i32 %a, 1
  %2 = udiv exact i32 %1, 3
  %3 = or disjoint i32 %2, 8
  %4 = icmp samesign ult i32 %3, 5
  %5 = zext nneg i32 %3 to i64
  %6 = trunc nuw i64 %5 to i8
  %7 = fneg nnan <2 x float> %v
  %8 = fcmp fast olt <2 x float> %7, zeroinitializer
  %9 = select nsz <2 x i1> %8, <2 x float> %7, <2 x float> splat (float 1.5)
  %10 = shufflevector <2 x float> %9, <2 x float> poison, <3 x i32> <i32 1, i32 poison, i32 0>
  %11 = extractelement <3 x float> %10, i8 %6
  %12 = freeze float %11
  %13 = insertelement <2 x float> %v, float %12, i64 0
  %14 = insertvalue %"outer name" poison, i32 %a, 0, 1
  %15 = extractvalue %"outer name" %14, 0
  %16 = extractvalue %inner %15, 1
  %17 = getelementptr nusw i32, ptr %p, <2 x i64> <i64 0, i64 1>
  %18 = icmp eq <2 x ptr> %17, %ps
  %19 = select <2 x i1> %18, <2 x float> %13, <2 x float> %v
  %20 = frem reassoc contract <2 x float> %19, %v, !fpmath !4
  ret <2 x float> %20
}

define void @memory(ptr %p, i32 %n) {
  %one = alloca %inner, align 4
  %many = alloca i8, i32 %n, align 16, addrspace(5)
  %x = load atomic volatile i32, ptr %p syncscope("block") acquire, align 4, !tag !3
  store atomic i32 %x, ptr addrspace(5) %many release, align 4
  %pair = cmpxchg weak volatile ptr %p, i32 %x, i32 1 syncscope("device") acq_rel monotonic, align 4
  %ok = extractvalue { i32, i1 } %pair, 1
  %old = atomicrmw volatile fadd ptr %p, float 1.0 seq_cst, align 4
  %sum = fadd float %old, %old
  fence syncscope("a \22scope\22") seq_cst
  %next = va_arg ptr %p, i64
  call void @llvm.assume(i1 true) [ "align"(ptr %p, i64 %next), "nonnull"(ptr %one) ]
  call void @llvm.experimental.noalias.scope.decl(metadata !5)
  %image = call target("spirv.Image", void, 1, 0) @image()
  ret void
}

define i32 @control(i32 %a, ptr %f) personality ptr @personality !dbg !12 {
entry:
    #dbg_value(!DIArgList(i32 %a, i32 3), !14, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_plus, DW_OP_stack_value), !15)
  br label %again
again:
  %i = phi i32 [ 0, %entry ], [ %later, %"odd label" ], [ 1, %jump ]
    #dbg_value(i32 %i, !14, !DIExpression(), !15)
  switch i32 %i, label %"odd label" [
    i32 -1, label %calls
    i32 2, label %jump
  ], !dbg !15
"odd label":
  %later = tail call noundef i32 (ptr, ...) @variadic(ptr nonnull align 1 @text, double 2.0) #2
  br i1 true, label %again, label %never, !llvm.loop !8
jump:
  indirectbr ptr %f, [label %again, label %never]
calls:
  %r = call i32 asm sideeffect "mov.b32 $0, $1; // \22 , \22", "=r,r,~{memory}"(i32 %a)
  %s = invoke signext i8 %f(i32 %r) to label %done unwind label %pad
pad:
  %caught = landingpad { ptr, i32 } cleanup catch ptr null filter [0 x ptr] zeroinitializer
  resume { ptr, i32 } %caught
done:
  callbr void asm "", "!i"() to label %end [label %never]
end:
  ret i32 %r
never:
  unreachable
}

attributes #0 = { nounwind memory(argmem: read) }
attributes #1 = { noinline alignstack=16 "key"="a value, with #1 { braces }" "bare" }
attributes #2 = { cold }
attributes #3 = { "on"="a variable" }

!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!10}
!named = !{!1, !2}

!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = !{ptr @control, !"text: \22x\22", null, !2, float 1.0}
!2 = distinct !{}
!3 = !{!"tag"}
!4 = !{float 2.5}
!5 = !{!6}
!6 = distinct !{!6, !7}
!7 = distinct !{!7}
!8 = distinct !{!8}
!10 = distinct !DICompileUnit(language: DW_LANG_C11, file: !11, producer: "a, b: (c)", emissionKind: FullDebug)
!11 = !DIFile(filename: "a.c", directory: "/somewhere")
!12 = distinct !DISubprogram(name: "control", file: !11, line: 1, type: !13, flags: DIFlagPrototyped | DIFlagArtificial, spFlags: DISPFlagDefinition, unit: !10)
!13 = !DISubroutineType(types: !{null})
!14 = !DILocalVariable(name: "i", scope: !12, file: !11, line: 2)
!15 = !DILocation(line: 2, column: 3, scope: !12)
